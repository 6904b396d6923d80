"""Input rows from the host: its hidden states are the target wherever both end a token."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from tokengraft.model.framing import Frame
from tokengraft.model.healing.rows import Rows, RowsOf
from tokengraft.model.healing.teacher import Lesson, Teacher
from tokengraft.model.network import Tokens
from tokengraft.model.pooling import pooled
from tokengraft.vocab import Engine

_SPANS = 0.3  # the weight of the means between shared ends, beside the pooled vector's
_DEPTH = 0.27  # of a decoder's layers; by then it has put a word's pieces together


class Distiller:
    def __init__(
        self, rows: Rows, teacher: Teacher, student: Engine, pooling: str, longest: int
    ) -> None:
        self._rows, self._teacher, self._student = rows, teacher, student
        self._network, self._pooling, self._longest = rows.network, pooling, longest

    def lessons(self, texts: Sequence[str], frame: Frame) -> list[Lesson]:
        """Cut where the model's context ends."""
        lessons = []
        for whole in self._teacher.lessons(self._student, texts, frame):
            if ends := [end for end in whole.ends if max(end) < self._longest]:
                ours, theirs = ends[-1]
                lessons.append(Lesson(whole.student[: ours + 1], whole.teacher[: theirs + 1], ends))
        return lessons

    def _tokens(self, lessons: Sequence[Lesson], rows_of: RowsOf) -> tuple[Tokens, Tokens]:
        device, lost_rows = self._network.device, self._teacher.lost_rows
        student = Tokens.of([lesson.student for lesson in lessons], device)
        teacher = Tokens.of([[max(t, 0) for t in lesson.teacher] for lesson in lessons], device)
        gone = Tokens.of([[max(-t, 0) for t in lesson.teacher] for lesson in lessons], device).ids
        if lost_rows and gone.any():
            distinct, which = gone[gone > 0].unique(return_inverse=True)
            slots = torch.full_like(gone, -1).masked_scatter(gone > 0, which)
            rows = torch.from_numpy(lost_rows(distinct.cpu().numpy() - 1)).to(device)
            teacher = replace(teacher, slots=slots, rows=rows)
        return self._rows.read_as(student, rows_of), teacher

    def encoder_loss(self, lessons: Sequence[Lesson], rows_of: RowsOf) -> Tensor:
        student, teacher = self._tokens(lessons, rows_of)
        with torch.no_grad():
            theirs = self._network.encoded(teacher).float()
        ours = self._network.encoded(student).float()
        cosines = torch.cosine_similarity(
            pooled(ours, student.mask, self._pooling), pooled(theirs, teacher.mask, self._pooling)
        )
        # The spans' error holds the vectors' lengths.
        return 2 * (1 - cosines.mean()) + _SPANS * _error(
            _span_means(ours, lessons, 0), _span_means(theirs, lessons, 1)
        )

    def decoder_loss(self, lessons: Sequence[Lesson], rows_of: RowsOf) -> Tensor:
        student, teacher = self._tokens(lessons, rows_of)
        depth = len(self._network.decoder_layers)
        layer = max(round(_DEPTH * depth), 1) if depth > 1 else None
        with torch.no_grad():
            theirs = self._network.decoded(teacher, teacher, layer)
        ours = self._network.decoded(student, teacher, layer)
        ends = [(row, *end) for row, lesson in enumerate(lessons) for end in lesson.ends]
        row, short, long = torch.tensor(ends, device=ours.device).T
        return _error(ours[row, short].float(), theirs[row, long].float())


def _error(ours: Tensor, theirs: Tensor) -> Tensor:
    return torch.mean((ours - theirs).square().sum(-1) / theirs.square().sum(-1).clamp(min=1e-9))


def _span_means(states: Tensor, lessons: Sequence[Lesson], side: int) -> Tensor:
    ends = [(row, end[side]) for row, lesson in enumerate(lessons) for end in lesson.ends]
    row, end = torch.tensor(ends, device=states.device).T
    start = torch.where(row == row.roll(1), end.roll(1) + 1, 0)
    start[0] = 0
    sums = torch.nn.functional.pad(states.cumsum(1), (0, 0, 1, 0))
    return torch.div(sums[row, end + 1] - sums[row, start], (end + 1 - start)[:, None])
