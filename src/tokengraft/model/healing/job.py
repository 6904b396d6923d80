"""What the user asks of `heal`, and the sizes that follow from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from tokengraft.errors import InputError, require_torch
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.model.healing.processes import Processes
from tokengraft.model.layout.kinds import Kind, model_kind
from tokengraft.recipe import Source

LOSSES = ("auto", "distil", "next-token")
_LEAST_LENGTH = 8
_STEPS = 1000  # a larger budget gets a larger batch, and no more steps
_LEAST_BATCH = {"causal": 256, "encoder": 160, "encoder-decoder": 384}
_LARGEST_BATCH = 1 << 16
_SNIPPET_LENGTH = {"encoder": 12, "encoder-decoder": 48}
_LENGTHS = (256, 2048)
_SHORT_TEXT = 96
_ROWS_IN_BATCH = 16
# Roughly, in weights times tokens a second. They turn minutes into a size of job, no more.
_CPU_SPEED = 1e10
_GPU_SPEED = 4e13
_MOST_TOKENS_A_SECOND = 10_000


@dataclass(frozen=True)
class Budget:
    tokens: int | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        given = [limit for limit in (self.tokens, self.minutes) if limit is not None]
        if not given or not all(0 < limit < math.inf for limit in given):
            raise InputError("`heal` needs a budget above 0. Set --tokens or --minutes.")

    def spent(self, tokens: int, seconds: float) -> float:
        by_tokens = tokens / self.tokens if self.tokens else 0.0
        by_time = seconds / 60 / self.minutes if self.minutes else 0.0
        return max(by_tokens, by_time)


@dataclass(frozen=True)
class Options:
    """All that changes what is learned. Where and on how many devices is not among it."""

    loss: str = "auto"
    layers: bool = False
    batch_tokens: int | None = None
    length: int | None = None
    learning_rate: float = 1.0

    def check(self, checkpoint: Checkpoint) -> None:
        if self.loss not in LOSSES:
            raise InputError(f"--loss is '{self.loss}'. Use one of: {', '.join(LOSSES)}.")
        for flag, size in (("batch-tokens", self.batch_tokens), ("length", self.length)):
            if size is not None and not size >= _LEAST_LENGTH:
                raise InputError(f"--{flag} is {size}. Make it at least {_LEAST_LENGTH}.")
        if not 0 < self.learning_rate < math.inf:
            raise InputError("--learning-rate is a factor on the rates. Make it more than 0.")
        kind = model_kind(checkpoint)
        if self.loss == "next-token" and kind == "encoder":
            raise InputError(
                f"{checkpoint.name} is not a causal language model, and has no head for the next "
                "token. Use --loss distil."
            )
        if self.layers and kind != "causal":
            raise InputError(
                f"{checkpoint.name} is an {kind}, and --layers is for causal models. Drop it."
            )


def settings_of(budget: Budget, options: Options) -> dict[str, Any]:
    """Those that are not at their default, so that a new option leaves every job's name alone."""
    settings = {}
    for part in (budget, options):
        for each in fields(part):
            value = getattr(part, each.name)
            if value != each.default:
                settings[each.name] = value if isinstance(value, str) else float(value)
    return settings


@dataclass(frozen=True)
class HealRequest:
    corpus: Sequence[Source]
    budget: Budget
    options: Options
    job_name: str  # see `training_of`
    embedded: Checkpoint | None = None  # the model to start from, unless it is embedded first
    host: str | None = None  # as the user named it
    device: str | None = None
    shard: bool = False
    report_to: str | None = None
    accept_harm: bool = False
    processes: Processes = field(default_factory=Processes)
    warnings: Sequence[str] = ()  # about the way in which it was asked for

    def check(self, checkpoint: Checkpoint) -> None:
        if not self.corpus or not all(source.is_running_text for source in self.corpus):
            raise InputError(
                "`heal` trains on running text. Name files or a dataset, not word lists or counts."
            )
        self.options.check(checkpoint)
        if self.shard and self.processes.count == 1:
            raise InputError("--shard needs several processes. Start them with torchrun.")
        require_torch("`heal`", "accelerate", *(["peft"] if self.options.layers else []))


@dataclass(frozen=True)
class Sizes:
    """They are stored with a job's state, and stay when it goes on elsewhere."""

    tokens: int  # that it is expected to train on
    batch_tokens: int
    length: int
    text_length: int  # of a passage of plain text
    is_for_cpu: bool

    @property
    def steps(self) -> int:
        return math.ceil(self.tokens / self.batch_tokens)


def default_sizes(request: HealRequest, weights: int, kind: Kind, on_cpu: bool) -> Sizes:
    """With a budget in tokens, the batch and the length are the same on any device."""
    budget = request.budget
    options = request.options
    speed = min((_CPU_SPEED if on_cpu else _GPU_SPEED) / weights, _MOST_TOKENS_A_SECOND)
    tokens = int(budget.tokens or math.ceil(60 * (budget.minutes or 0) * speed))
    batch = min(max(tokens // _STEPS // 128 * 128, _LEAST_BATCH[kind]), _LARGEST_BATCH)
    batch = int(options.batch_tokens or max(batch, options.length or 0))
    shortest, longest = _LENGTHS
    length = _SNIPPET_LENGTH.get(kind) or min(max(batch // _ROWS_IN_BATCH, shortest), longest)
    length = int(options.length or min(length, batch))
    # A small step learns more from several short passages than from one long one.
    text_length = length if options.length else min(length, max(batch // 8, _SHORT_TEXT))
    return Sizes(tokens, batch, length, text_length, on_cpu)
