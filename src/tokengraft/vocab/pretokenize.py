"""The host's normalizer and pre-tokenizer, applied to millions of distinct chunks.

Asking the engine costs some ten microseconds a chunk. But it treats the characters of one class
alike, so chunks of one *shape* (their sequence of classes) are cut in the same places, and it is
asked once per shape. Chunks that it rewrites, or might tell apart, are put to it one by one.
"""

import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain

import numpy as np
import unicodedataplus as ucd

from tokengraft.arrays import Ragged, Tally, Weighted, compiled, in_parallel, offsets_of
from tokengraft.unicode.scripts import CODE_POINTS, code_points
from tokengraft.vocab.exact_cuts import ExactCutter, marked_characters, names_letters
from tokengraft.vocab.pipeline import Pipeline

_UNSEEN, _REWRITTEN = 0, 1
_THREADS = 2  # about half of the work holds the GIL
_JOINERS = "\u2019\u02bc\u200c\u200d"  # which a widened pattern names
_SHAPES_REMEMBERED = 200_000
_SPACE, _APOSTROPHE = ord(" "), ord("'")
Cuts = list[int]  # in threes: whether a space leads, and the span of the chunk's characters


class PreTokenizer:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        kinds = {stage.get("type") for stage in pipeline.normalizers}
        self._composes = bool(kinds - {"Replace", "Prepend", "Strip"})
        self._marked, self._by_shape = marked_characters(pipeline), not names_letters(pipeline)
        self._class_of = np.zeros(CODE_POINTS, dtype=np.uint16)
        self._runs_whole = np.zeros(1 << 16, dtype=bool)
        self._may_compose = np.zeros(1 << 16, dtype=bool)
        self._classes: dict[object, int] = {}
        self._asking = threading.Lock()
        self._cuts: dict[bytes, Cuts | None] = {}

    def split(
        self, batches: Iterable[Weighted], advance: Callable[[float], None] | None = None
    ) -> list[Weighted]:
        """Batches of pre-tokens as text, each with the weight of the chunk it came from."""

        def weighted(batch: Weighted) -> Weighted:
            pre_tokens, origins = self.split_chunks(batch[0])
            if advance:
                advance(len(batch[0]))
            return pre_tokens, batch[1][origins]

        return in_parallel(weighted, batches, _THREADS)

    def split_chunks(self, chunks: Ragged) -> tuple[Ragged, np.ndarray]:
        """The pre-tokens of some chunks, and the row of the chunk that each came from."""
        points = code_points(chunks.values.tobytes().decode())
        with self._asking:
            seen = np.flatnonzero(np.bincount(points))
            for point in seen[self._class_of[seen] == _UNSEEN].tolist():
                self._class_of[point] = self._class_for(chr(point))
        classes, shown, byte_at, offsets = _shapes(
            points, chunks.offsets.copy(), self._class_of, self._runs_whole
        )
        shapes = Ragged(classes, offsets)
        classes[offsets[self._changed_by_composing(chunks, shapes)]] = _REWRITTEN
        shape_of, cuts, unaligned = self._cuts_by_shape(shapes, shown)

        per_row = cuts.take(shape_of)
        origins = np.repeat(np.arange(len(chunks)), per_row.lengths)
        leads, starts, ends = per_row.values.T
        starts, ends = (byte_at[offsets[origins] + edge] for edge in (starts, ends))
        places = offsets_of(ends - starts + leads)
        quick = Ragged(_cut_out(chunks.values.copy(), starts, ends, places), places)

        rows = np.flatnonzero(unaligned[shape_of])
        asked = [
            self._cutter(text).pre_tokens_in_line(text)
            for text in map(bytes.decode, chunks.take(rows).byte_rows())
        ]
        slow = Ragged.of_bytes([piece for pieces in asked for piece in pieces])
        slow_origins = np.repeat(rows, np.array([len(pieces) for pieces in asked], dtype=int))
        return Ragged.concatenate([quick, slow]), np.concatenate([origins, slow_origins])

    def _changed_by_composing(self, chunks: Ragged, shapes: Ragged) -> np.ndarray:
        """The rows with a mark that the normalizer does not leave alone. Most words' marks stay."""
        if not self._composes:
            return np.zeros(0, dtype=int)
        rows = np.flatnonzero(shapes.any(self._may_compose[shapes.values]))
        texts = map(bytes.decode, chunks.take(rows).byte_rows())
        is_changed = [self._pipeline.normalize(text) != text for text in texts]
        changed: np.ndarray = rows[np.array(is_changed, dtype=bool)]
        return changed

    @cached_property
    def _exact(self) -> ExactCutter:
        return ExactCutter(self._pipeline)

    def _cutter(self, chunk: str) -> Pipeline | ExactCutter:
        plain = self._marked.isdisjoint(chunk + self._pipeline.normalize(chunk))
        return self._pipeline if plain else self._exact

    def _class_for(self, character: str) -> int:
        """Characters share a class when Unicode and the engine see no difference in them."""
        split = self._pipeline.pre_tokens
        category = ucd.category(character)
        if character in self._marked or not self._by_shape:
            return _REWRITTEN
        if character != " ":
            kept = character.encode() in b"".join(split(f"x{character}x"))
            if not kept or len(self._classes) > 60_000:
                return _REWRITTEN
        may_compose = bool(ucd.combining(character)) or category[0] == "M" or _is_jamo(character)
        probe = "x{0}{0}X{0} {0}1{0}.{0}".format(character)  # noqa: UP032
        cuts = tuple(len(piece.decode(errors="replace")) for piece in split(probe))
        is_named = character in _JOINERS or (character.isascii() and not character.isalnum())
        own = character if is_named else None
        key = (category, ucd.script(character), cuts, own, may_compose)
        if key not in self._classes:
            self._classes[key] = len(self._classes) + 2
            self._may_compose[self._classes[key]] = may_compose
            self._runs_whole[self._classes[key]] = category[0] == "L" and all(
                len(split(character * n)) == 1 for n in (4, 5, 7, 300)
            )
        return self._classes[key]

    def _cuts_by_shape(
        self, shapes: Ragged, points: np.ndarray
    ) -> tuple[np.ndarray, Ragged, np.ndarray]:
        """Each row's shape, each shape's cuts, and the shapes whose cuts could not be told."""
        tally, known = Tally(np.uint16), self._cuts
        shape_of, distinct = tally.add(shapes), tally.result()[0]
        examples = np.empty(len(distinct), dtype=np.int64)
        examples[shape_of] = shapes.offsets[:-1]
        keys = Ragged(distinct.values.view(np.uint8), 2 * distinct.offsets).byte_rows()
        rewritten = distinct.any(distinct.values == _REWRITTEN).tolist()
        for shape, start, unsure in zip(keys, examples.tolist(), rewritten, strict=True):
            if shape not in known:
                example = points[start : start + len(shape) // 2].tobytes().decode("utf-32-le")
                known[shape] = None if unsure else self._ask(example)
        found = list(map(known.__getitem__, keys))
        if len(known) > _SHAPES_REMEMBERED:
            self._cuts = {}
        flat = np.fromiter(chain.from_iterable(filter(None, found)), dtype=np.int64)
        lengths = np.array([len(cuts or ()) // 3 for cuts in found], dtype=np.int64)
        unaligned = np.array([cuts is None for cuts in found], dtype=bool)
        return shape_of, Ragged(flat.reshape(-1, 3), offsets_of(lengths)), unaligned

    def _ask(self, chunk: str) -> Cuts | None:
        cuts, position = Cuts(), int(chunk.startswith(" "))
        for piece in self._pipeline.pre_tokens_in_line(chunk):
            text = piece.decode(errors="replace")
            body = text.removeprefix(" ")
            if not chunk.startswith(body, position):
                return None
            cuts += (len(text) - len(body), position, position + len(body))
            position += len(body)
        return cuts if position == len(chunk) else None


def _is_jamo(character: str) -> bool:
    return "\u1100" <= character <= "\u11ff"


@compiled
def _cut_out(
    data: np.ndarray, starts: np.ndarray, ends: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """The spans of `data` as rows. A row that is longer than its span starts with a space."""
    rows = np.full(offsets[-1], _SPACE, dtype=np.uint8)
    for row in range(len(starts)):
        shift = offsets[row + 1] - ends[row]
        for at in range(starts[row], ends[row]):
            rows[at + shift] = data[at]
    return rows


@compiled
def _shapes(
    points: np.ndarray, ends: np.ndarray, class_of: np.ndarray, runs_whole: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The characters that show in shapes: their classes, code points and first bytes, by row.

    Of a long run of letters, the first three show.
    """
    classes, shown = np.empty(len(points), np.uint16), np.empty_like(points)
    byte_at, offsets = np.empty(len(points) + 1, np.int64), np.zeros_like(ends)
    at = byte = size = 0
    for row in range(1, len(ends)):
        last = run = previous = 0
        while byte < ends[row]:
            point = points[at]
            # English contractions are the one place where split patterns name single letters.
            kind = _REWRITTEN if previous == _APOSTROPHE and point < 0x80 else class_of[point]
            run = run + 1 if kind == last else 0
            classes[size], shown[size], byte_at[size] = kind, point, byte
            size += run < 3 or not runs_whole[kind]
            byte += 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
            at, last, previous = at + 1, kind, point
        offsets[row] = size
    byte_at[size] = byte
    return classes[:size], shown[:size], byte_at, offsets
