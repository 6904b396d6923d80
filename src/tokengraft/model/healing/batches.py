"""Lessons as the tensors of one pass, made on the CPU while the device is busy with the last."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import recursively_apply
from torch import Tensor

from tokengraft.model.healing.cuts import Cuts, find_cuts
from tokengraft.model.healing.deltas import Selection, Spellings
from tokengraft.model.healing.lessons import Lesson, make_lessons
from tokengraft.model.healing.plan import HealPlan
from tokengraft.model.healing.text import Text
from tokengraft.model.healing.trie import Trie
from tokengraft.model.running.framing import frame_of, leading_id
from tokengraft.model.running.loading import longest_context
from tokengraft.model.running.lookups import Padded, padded
from tokengraft.model.running.network import Network

_RESERVED_POSITIONS = 2  # some models start counting there


class Reading(NamedTuple):
    """One side's tokens. Those with rows from outside the model are `replaced`."""

    by_encoder: Padded | None
    by_decoder: Padded | None
    replaced: Tensor  # in rising order
    slots: Tensor  # where their rows are


class Stretches(NamedTuple):
    """From each shared end to the next, in the encoder's rows."""

    row: Tensor
    student: Tensor  # pairs of a start and an end
    host: Tensor
    weight: Tensor


class Batch(NamedTuple):
    student: Reading
    host: Reading
    selection: Selection  # of `student.slots`
    stretches: Stretches | None
    cuts: Cuts[Tensor] | None
    is_written: Tensor | None  # for each position, whether the model is to write the next token
    host_columns: Padded | None  # the host's tokens, as the columns of its logits


class Batcher:
    """It holds nothing of the model, so it can outlive it."""

    def __init__(self, network: Network, plan: HealPlan) -> None:
        self._plan = plan
        self.logit_count = network.logit_count if network.head else 0
        self.encoder_frame = frame_of(plan.tokenizer.engine) if network.has_text_encoder else None
        self.lead = _lead(network, plan) if network.head else None
        self.context = longest_context(network.model) - _RESERVED_POSITIONS
        self.spellings = Spellings(list(plan.trained.values()))
        self._slot_of = np.full(len(plan.tokenizer.vocabulary), -1)
        self._slot_of[plan.trained_ids] = np.arange(len(plan.trained))

    @cached_property
    def student_trie(self) -> Trie:
        return Trie(self._plan.trained, self.logit_count)

    @cached_property
    def host_trie(self) -> Trie:
        pruned = dict(enumerate(self._plan.pruned, self.logit_count))
        return Trie(pruned, self.logit_count + len(pruned))

    @cached_property
    def _staying(self) -> np.ndarray:
        ids = self._plan.sample_ids
        return self.student_trie.staying(ids[ids < self.logit_count])

    def lessons(self, texts: Sequence[Text], length: int) -> list[Lesson]:
        frames = (self.lead or (), [t for part in self.encoder_frame or () for t in part])
        room = min(length, self.context) - max(map(len, frames))
        lessons = make_lessons(texts, self._plan.tokenizer.engine, self._plan.host, max(room, 1))
        return [lesson for lesson in lessons if len(lesson.student)]

    def batch(self, lessons: Sequence[Lesson], with_cuts: bool) -> Batch:
        encoded = decoded = None
        if self.encoder_frame is not None:
            encoded = [lesson.framed(self.encoder_frame) for lesson in lessons]
        if self.lead is not None:
            decoded = [x if x.is_chat else x.framed((self.lead, ())) for x in lessons]

        ids = np.unique(np.concatenate([lesson.student for lesson in lessons]))
        replaced = ids[self._slot_of[ids] >= 0]
        slots = self._slot_of[replaced]
        student = Reading(
            by_encoder=padded([x.student for x in encoded]) if encoded else None,
            by_decoder=padded([x.student for x in decoded]) if decoded else None,
            replaced=torch.from_numpy(replaced),
            slots=torch.from_numpy(slots),
        )
        stand_ins = StandIns([lesson.host for lesson in lessons], len(self._slot_of))
        host = Reading(
            by_encoder=padded([stand_ins(x.host) for x in encoded]) if encoded else None,
            by_decoder=padded([stand_ins(x.host) for x in decoded]) if decoded else None,
            replaced=torch.from_numpy(stand_ins.ids),
            slots=torch.from_numpy(stand_ins.slots),
        )
        return Batch(
            student=student,
            host=host,
            selection=self.spellings.select(slots),
            stretches=_stretches(encoded) if encoded else None,
            cuts=self._cuts(decoded) if decoded and with_cuts else None,
            is_written=_is_written(decoded) if decoded else None,
            host_columns=padded([self.host_columns(x.host) for x in decoded]) if decoded else None,
        )

    def host_columns(self, places: np.ndarray) -> np.ndarray:
        """In the host's logits, where the pruned tokens come last."""
        return np.where(places < 0, self.logit_count + ~places, places)

    def _cuts(self, lessons: Sequence[Lesson]) -> Any:
        rows = [(x.student, self.host_columns(x.host), x.ends) for x in lessons]
        cuts = find_cuts(rows, self.student_trie, self.host_trie, self._staying)
        return recursively_apply(
            torch.from_numpy, cuts, test_type=lambda value: isinstance(value, np.ndarray)
        )


class StandIns:
    """A pruned token has no id in the model. It borrows one that these rows do not use."""

    def __init__(self, rows: Sequence[np.ndarray], vocabulary: int) -> None:
        used = np.unique(np.concatenate(rows))
        self.slots = ~used[used < 0][::-1]
        self.ids = free_ids(len(self.slots), used, vocabulary)

    def __call__(self, row: np.ndarray) -> np.ndarray:
        ids = row.copy()
        ids[row < 0] = self.ids[np.searchsorted(self.slots, ~row[row < 0])]
        return ids


def free_ids(count: int, used: np.ndarray, vocabulary: int) -> np.ndarray:
    """In rising order."""
    start = vocabulary // 2  # control tokens lie at the ends
    return np.setdiff1d(np.arange(start, start + len(used) + count) % vocabulary, used)[:count]


def _is_written(lessons: Sequence[Lesson]) -> Tensor:
    following = np.arange(1, max(len(lesson.student) for lesson in lessons) + 1)
    rows = [(following >= x.prompt) & (following < len(x.student)) for x in lessons]
    return torch.from_numpy(np.array(rows))


def _stretches(lessons: Sequence[Lesson]) -> Stretches:
    """The weights of a lesson's stretches add up to its number of tokens."""
    counts = [len(lesson.ends) for lesson in lessons]
    ends = np.concatenate([lesson.ends + 1 for lesson in lessons])
    starts = np.concatenate([np.vstack([[0, 0], lesson.ends[:-1] + 1]) for lesson in lessons])
    weights = np.repeat([len(x.student) / len(x.ends) for x in lessons], counts)
    return Stretches(
        row=torch.from_numpy(np.repeat(np.arange(len(lessons)), counts)),
        student=torch.from_numpy(np.stack([starts[:, 0], ends[:, 0]])),
        host=torch.from_numpy(np.stack([starts[:, 1], ends[:, 1]])),
        weight=torch.from_numpy(weights).float(),
    )


def _lead(network: Network, plan: HealPlan) -> list[int]:
    """What a decoder is given before a text."""
    start = getattr(network.model.config, "decoder_start_token_id", None)
    if network.kind != "encoder-decoder" or start is None:
        return [leading_id(plan.tokenizer, network.model.config.get_text_config())]
    before = frame_of(plan.tokenizer.engine)[0]
    return list(before) if network.takes_audio and before else [start]
