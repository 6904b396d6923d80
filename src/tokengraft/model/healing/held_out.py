"""The loss on held-out text, which decides whether training is kept, and checks the saved files.

Before training, and on the files as written, it is the model's own as transformers computes it.
"""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field

import torch
from accelerate.utils import send_to_device
from torch import Tensor

from tokengraft.model.healing.batches import Batch, Batcher
from tokengraft.model.healing.encoder_loss import encoder_error
from tokengraft.model.healing.head import CLEAR_LEAD, Head, host_nats, lead, next_token_nats
from tokengraft.model.healing.lessons import Lesson
from tokengraft.model.healing.saving import OUTPUT
from tokengraft.model.healing.student import NATS_PER_ERROR
from tokengraft.model.healing.teacher import Teacher, tokens_of
from tokengraft.model.running.network import MAIN

CORPUS = "corpus"
_PASS_TOKENS = 256
_GLIMPSED = 2  # passes
# By how much the loss on the host's own text may rise: a share, or so many nats for a token.
_HARMLESS_SHARE = 0.1
_HARMLESS_NATS = 0.05


@dataclass(frozen=True)
class Measured:
    losses: dict[str, float]  # for the corpus, and for each kind of the host's own text
    states: dict[str, Tensor]  # that the head was given on them
    glimpse: float  # the loss on `HeldOut.glimpse`

    def harmed(self, before: "Measured") -> list[str]:
        """The kinds of the host's own text on which the model has got worse."""
        limits = {
            kind: loss + max(_HARMLESS_SHARE * loss, _HARMLESS_NATS)
            for kind, loss in before.losses.items()
        }
        return [k for k, loss in self.losses.items() if k != CORPUS and not loss <= limits[k]]


@dataclass
class _Score:
    nats: float = 0.0
    states: Tensor = field(default_factory=lambda: torch.zeros(0))  # one for each token scored
    error: float = 0.0
    encoded: int = 0


class HeldOut:
    """Nats a token for a causal model, the error against the host for an encoder, or both."""

    def __init__(
        self, lessons: Mapping[str, Sequence[Lesson]], batcher: Batcher, pooling: str, distils: bool
    ) -> None:
        self._pooling = pooling
        self._distils = distils
        self._batches: dict[str, list[Batch]] = {}
        for kind, some in lessons.items():
            ordered = sorted(some, key=lambda lesson: len(lesson.host))
            if ordered:
                rows = max(_PASS_TOKENS // len(ordered[-1].host), 1)
                parts = [ordered[at : at + rows] for at in range(0, len(ordered), rows)]
                self._batches[kind] = [batcher.batch(part, with_cuts=False) for part in parts]

    def glimpse(self) -> "HeldOut":
        """A little of the corpus, for a quick look."""
        little = copy(self)
        little._batches = {CORPUS: self._batches[CORPUS][-_GLIMPSED:]}
        return little

    @torch.no_grad()
    def measure(self, teacher: Teacher, head: Head, rows: Mapping[str, Tensor]) -> Measured:
        """With these rows for the trained tokens in each matrix, or else with the model's own."""
        losses = {}
        states = {}
        glimpse = math.nan
        for kind, batches in self._batches.items():
            scores = [self._score(batch, teacher, head, rows) for batch in batches]
            losses[kind] = _loss(scores)
            if teacher.network.head:
                states[kind] = torch.cat([score.states for score in scores])
            if kind == CORPUS:
                glimpse = _loss(scores[-_GLIMPSED:])
        return Measured(losses, states, glimpse)

    @torch.no_grad()
    def beats_host(self, teacher: Teacher, head: Head, rows: Mapping[str, Tensor]) -> bool:
        """Whether the model predicts the corpus clearly better than the host, with these rows."""
        leads = []
        for on_cpu in self._batches[CORPUS]:
            batch: Batch = send_to_device(on_cpu, teacher.network.device)
            theirs = host_nats(teacher.log_chances(batch.host), batch)
            read = {name: rows[name][batch.student.slots] for name in teacher.network.tables}
            log_chances, _ = head.log_chances(batch, read, _written(rows))
            leads.append(lead(theirs, log_chances, batch))
        return torch.cat(leads).mean().item() > CLEAR_LEAD

    def _score(
        self, batch: Batch, teacher: Teacher, head: Head, rows: Mapping[str, Tensor]
    ) -> _Score:
        network = teacher.network
        batch = send_to_device(batch, network.device)
        reading = batch.student
        read = {name: rows[name][reading.slots] for name in network.tables if name in rows}
        score = _Score()
        if reading.by_encoder and self._distils:
            ours = network.encoded(tokens_of(reading.by_encoder, reading, read)).float()
            error = encoder_error(ours, teacher.encoded(batch.host), batch, self._pooling)
            score.error = error.item() * (NATS_PER_ERROR if network.head else 1)
            score.encoded = int(reading.by_encoder.mask.sum())
        if batch.is_written is not None:
            log_chances, hidden = head.log_chances(batch, read, _written(rows))
            score.nats = next_token_nats(log_chances, batch).sum().item()
            score.states = hidden[batch.is_written.flatten()].float().cpu()
        return score


def _written(rows: Mapping[str, Tensor]) -> list[Tensor]:
    """The head's, as one block."""
    return [rows[OUTPUT if OUTPUT in rows else MAIN]] if rows else []


def _loss(scores: Sequence[_Score]) -> float:
    nats = sum(s.nats for s in scores) / max(sum(len(s.states) for s in scores), 1)
    return nats + sum(s.error for s in scores) / max(sum(s.encoded for s in scores), 1)
