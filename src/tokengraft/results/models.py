"""What `embed` and `heal` return."""

from dataclasses import dataclass
from pathlib import Path

from tokengraft.results.base import Report


@dataclass(frozen=True, kw_only=True)
class EmbedReport(Report):
    output: Path
    fingerprint: str
    method: str
    rows: int
    tensors: list[str]
    host_matrix_rows: int  # of the input embedding, with its padding
    matrix_rows: int
    unknown_rows: int  # of tokens that the host spelled as unknown
    left_out: list[str]  # files that the vocabulary outdates
    revived_rows: int  # of `rows`, those of tokens that the host held but never produced
    kept_rows: int  # of those, the ones that look trained, and so are the host's
    model_kind: str | None  # causal, encoder or encoder-decoder; None for an adapter on its own
    carried_from: str | None = None  # the healed model whose rows it got
    likeness: float | None = None  # the mean cosine between the two models' surviving rows
    carried_layers: int = 0  # the matrices of the layers that got the healed model's change
    untied: bool  # it got a head of its own, since the healed model has one
    adapter_kinds: list[str] | None = None  # for a PEFT adapter: what it consists of
    adapter_changed: bool | None = None


@dataclass(frozen=True, kw_only=True)
class HealReport(Report):
    output: Path
    device: str
    rows: int
    steps: int
    tokens: int
    minutes: float
    first_loss: float  # on training text
    last_loss: float
    unseen_rows: int  # whose token was in none of the text trained on
    losses: list[str]  # that it trained by, or none if the training was not kept
    held_back: bool  # it was not kept for its harm alone, and its state stays for `accept_harm`
    held_out_before: float
    held_out_after: float
    held_out_saved: float  # measured again, on the files as they were written
    own_text_before: dict[str, float]  # the loss on each kind of text that the host wrote
    own_text_after: dict[str, float]
    layers: int  # the matrices of the layers that were changed
    processes: int
    sharded: bool
    batch_tokens: int
    length: int
    repeats: int  # how often the source that ran out soonest was started over
