"""The two ways to train the rows. Each gives rows for a step, a loss, and its changes to update."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tokengraft.model.healing.deltas import Delta, Rates
from tokengraft.model.healing.healer import Healer
from tokengraft.model.healing.rows import RowsOf
from tokengraft.model.healing.teacher import Lesson

_DISTILLED = Rates(own=0.06, shared=0.02, network=0.002, hidden=256)
# An encoder's rows start closer, from their senses. Twice these rates undo that in a long run.
_ENCODED = Rates(own=0.03, shared=0.008, network=0.0006, hidden=256)
_READ = Rates(own=0.01, shared=0.003, network=0.001, reach=0.3)
_WRITTEN = Rates(own=0.0001, shared=0.0003, network=0.002, reach=0.3)
_CONSTANT_STEP = 40.0  # a level is learned this much faster than a direction
_TIED_PULL = 0.1  # the weight of a tied row's error as an output row
_DECODER_SNIPPETS, _DECODER_REACH, _SNIPPETS_IN_ROW = 20, 1, 5
_ENCODER_SNIPPETS, _ENCODER_REACH = 16, 3
_STEPS_IN_DRAW = 32
_OTHER_STATES = 64


class TrainingStage(ABC):
    changes: dict[str, Delta]

    def __init__(self, healer: Healer, is_first: bool) -> None:
        self._healer, self._rows = healer, healer.rows
        self._tied = healer.network.tied
        # Nothing has taught the output rows yet, so they start from the closed form.
        self._closed = healer.closed_form if is_first and healer.network.head else None

    @abstractmethod
    def inputs(self, slots: Tensor) -> Tensor: ...

    @abstractmethod
    def outputs(self, slots: Tensor) -> Tensor: ...

    @abstractmethod
    def loss(self, step: int, tokens: int) -> tuple[Tensor, np.ndarray]:
        """With the ids that it was taken on. `tokens` is how many the run has seen."""

    def _start_of_outputs(self, slots: Tensor) -> Tensor:
        return (self._closed or self._rows.outputs)(slots)

    def _start_of_inputs(self, slots: Tensor) -> Tensor:
        """The head sees few directions of a row, so a tied row can serve both ends."""
        given = self._rows.inputs(slots)
        if not (self._tied and self._closed):
            return given
        return given + self._healer.geometry.seen_by_head(self._closed(slots) - given)


class Distil(TrainingStage):
    def __init__(self, healer: Healer, is_first: bool) -> None:
        super().__init__(healer, is_first)
        rates = _DISTILLED if healer.network.head else _ENCODED
        senses = [healer.senses] if healer.senses else []
        self._change = Delta(self._rows.pieces, self._rows.input_basis(), rates, True, *senses)
        self.changes = {"input": self._change}
        job, self._drawn = healer.job, dict[int, list[Lesson]]()
        self._snippets = healer.text.around(np.array([*job.changes.pieces.keys() - job.unknown]))

    def inputs(self, slots: Tensor) -> Tensor:
        change = self._change(slots) * self._healer.known[slots, None]
        if self._tied:
            change = change - self._healer.geometry.seen_by_head(change)
        result: Tensor = self._start_of_inputs(slots) + change
        return result

    def outputs(self, slots: Tensor) -> Tensor:
        return self._start_of_outputs(slots)

    def _of_like_length(self, step: int, count: int) -> list[Lesson]:
        """Snippets are drawn for several steps and sorted, since padding costs as much as text."""
        (draw, turn), healer = divmod(step, _STEPS_IN_DRAW), self._healer
        if draw not in self._drawn:
            texts = self._snippets(draw, count * _STEPS_IN_DRAW, _ENCODER_REACH)
            lessons = healer.distiller.lessons(texts, healer.encoder_frame)
            self._drawn = {draw: sorted(lessons, key=lambda x: (len(x.student), len(x.teacher)))}
        start = count * np.random.default_rng(draw).permutation(_STEPS_IN_DRAW)[turn]
        return self._drawn[draw][start : start + count] or self._drawn[draw][-count:]

    def loss(self, step: int, tokens: int) -> tuple[Tensor, np.ndarray]:
        healer, batch = self._healer, []
        scale = healer.shape.rows * healer.shape.length / 384  # of a CPU's batch
        if healer.network.reads:
            batch.append((True, self._of_like_length(step, max(int(_ENCODER_SNIPPETS * scale), 1))))
        if healer.network.head:
            texts = self._snippets(step, max(int(_DECODER_SNIPPETS * scale), 1), _DECODER_REACH)
            rows = range(0, len(texts), _SNIPPETS_IN_ROW)  # which then share one leading token
            texts = [" ".join(texts[at : at + _SNIPPETS_IN_ROW]) for at in rows]
            batch.append((False, healer.distiller.lessons(texts, healer.decoder_frame)))
        ids = np.array([t for _, lessons in batch for lesson in lessons for t in lesson.student])
        slots = self._rows.slot_of[torch.from_numpy(ids).to(self._rows.ids.device)]
        slots, uses = slots[slots >= 0].unique(return_counts=True)
        rows_ = self.inputs(slots)
        loss = healer.error(batch, lambda some: rows_[torch.searchsorted(slots, some)])
        if self._tied:
            errors = healer.geometry.logit_error(rows_ - self.outputs(slots))
            loss = loss + _TIED_PULL * (errors * uses).sum() / len(ids)
        return loss, ids


class NextToken(TrainingStage):
    def __init__(self, healer: Healer, is_first: bool) -> None:
        super().__init__(healer, is_first)
        rows, basis = self._rows, healer.geometry.basis(self._rows.rank, _CONSTANT_STEP)
        self.changes = {"output": Delta(rows.pieces, basis, _WRITTEN, sparse=False)}
        if not self._tied:
            self.changes["input"] = Delta(rows.pieces, rows.input_basis(), _READ, sparse=True)
        if len(rows.blocks) == 1:  # few enough to keep
            kept = [start(rows.blocks[0]) for start in self._starts]
            self._starts = [each.__getitem__ for each in kept]

    @cached_property
    def _starts(self) -> list[RowsOf]:
        return [self._start_of_inputs, *[self._start_of_outputs] * (not self._tied)]

    def inputs(self, slots: Tensor) -> Tensor:
        result: Tensor = self._starts[0](slots) + self.changes["output" if self._tied else "input"](
            slots
        )
        return result

    def outputs(self, slots: Tensor) -> Tensor:
        result: Tensor = self._starts[-1](slots) + self.changes["output"](slots)
        return result

    def loss(self, step: int, tokens: int) -> tuple[Tensor, np.ndarray]:
        healer = self._healer
        ids = healer.text.running(tokens, healer.shape.rows * healer.shape.length)
        own = healer.states(ids, self.inputs)
        # Other text keeps the new tokens from being written where they do not belong.
        drawn = np.random.default_rng(step).integers(len(healer.other), size=_OTHER_STATES)
        nats = healer.head.nats(own + healer.other[torch.from_numpy(drawn)], self.outputs)
        on_corpus, elsewhere = nats[: len(own)].mean(), nats[len(own) :].mean()
        return on_corpus + elsewhere - elsewhere.detach(), ids


STAGES: dict[str, type[TrainingStage]] = {"distil": Distil, "next-token": NextToken}
