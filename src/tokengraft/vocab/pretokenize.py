"""The host's normalizer and pre-tokenizer, applied to millions of distinct chunks.

Asking the engine costs some ten microseconds a chunk. But it treats the characters of one class
alike, so chunks of one *shape* (their sequence of classes) are cut in the same places, and it is
asked once per shape. Chunks that it might rewrite are put to it one by one.
"""

import threading
from collections.abc import Iterable

import numpy as np
import unicodedataplus as ucd

from tokengraft.arrays.ragged import Ragged, Weighted, offsets_of, spans
from tokengraft.arrays.tally import Tally
from tokengraft.arrays.threads import in_parallel
from tokengraft.unicode.scripts import CODE_POINTS
from tokengraft.vocab.pipeline import Pipeline

_UNSEEN, _REWRITTEN = 0, 1
_THREADS = 2  # about half of the work holds the GIL
_SHAPES_REMEMBERED = 200_000
_SPACE, _APOSTROPHE = ord(" "), ord("'")
Cut = tuple[int, int, int]  # whether a space leads, and the span of the chunk's characters


class PreTokenizer:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        kinds = {stage.get("type") for stage in pipeline.normalizers}
        self._composes = bool(kinds - {"Replace", "Prepend", "Strip"})
        self._class_of = np.zeros(CODE_POINTS, dtype=np.uint16)
        self._runs_whole = np.zeros(1 << 16, dtype=bool)
        self._classes: dict[object, int] = {}
        self._asking = threading.Lock()
        self._cuts: dict[bytes, list[Cut] | None] = {}

    def split(self, batches: Iterable[Weighted]) -> list[Weighted]:
        """Batches of pre-tokens as text, each with the weight of the chunk it came from."""

        def weighted(batch: Weighted) -> Weighted:
            pre_tokens, origins = self.split_chunks(batch[0])
            return pre_tokens, batch[1][origins]

        return in_parallel(weighted, batches, _THREADS)

    def split_chunks(self, chunks: Ragged) -> tuple[Ragged, np.ndarray]:
        """The pre-tokens of some chunks, and the row of the chunk that each came from."""
        points = chunks.decoded()
        with self._asking:
            classes = self._classify(points.values)
        # English contractions are the one place where split patterns name single letters.
        special = classes == _REWRITTEN
        special[:-1] |= (points.values[:-1] == _APOSTROPHE) & (points.values[1:] < 0x80)
        one_by_one = points.any(special)

        shown = np.ones(len(classes), dtype=bool)  # a long run of letters shows its first three
        same = classes[1:] == classes[:-1]
        shown[3:] = ~(same[2:] & same[1:-1] & same[:-2] & self._runs_whole[classes[3:]])
        for step in range(3):
            shown[np.minimum(points.offsets[:-1] + step, len(shown) - 1)] = True
        short = points.where(shown)
        shapes = Ragged(classes[shown].view(np.uint8), short.offsets * 2)
        rows = np.flatnonzero(~one_by_one)
        shape_of, cuts, unaligned = self._cuts_by_shape(shapes, short, rows)
        one_by_one[rows[unaligned[shape_of]]] = True

        per_row = cuts.take(shape_of)
        origins = np.repeat(rows, per_row.lengths)
        character_starts = np.flatnonzero(chunks.values & 0xC0 != 0x80)
        byte_at = np.append(character_starts[shown], len(chunks.values))
        leads, starts, ends = per_row.values.T
        starts, ends = (byte_at[short.offsets[origins] + edge] for edge in (starts, ends))
        lengths = ends - starts + leads
        quick = Ragged(chunks.values[spans(starts - leads, lengths)], offsets_of(lengths))
        quick.values[quick.offsets[:-1][leads > 0]] = _SPACE

        rows = np.flatnonzero(one_by_one)
        asked = [
            self._pipeline.pre_tokens_in_line(chunk.decode())
            for chunk in chunks.take(rows).byte_rows()
        ]
        slow = Ragged.of_bytes([piece for pieces in asked for piece in pieces])
        slow_origins = np.repeat(rows, np.array([len(pieces) for pieces in asked], dtype=int))
        return Ragged.concatenate([quick, slow]), np.concatenate([origins, slow_origins])

    def _classify(self, points: np.ndarray) -> np.ndarray:
        for point in np.unique(points[self._class_of[points] == _UNSEEN]).tolist():
            self._class_of[point] = self._class_for(chr(point))
        classes: np.ndarray = self._class_of[points]
        return classes

    def _class_for(self, character: str) -> int:
        """Characters share a class when Unicode and the engine see no difference in them."""
        split = self._pipeline.pre_tokens
        category = ucd.category(character)
        if character != " ":
            may_compose = ucd.combining(character) or category[0] == "M" or _is_jamo(character)
            kept = character.encode() in b"".join(split(f"x{character}x"))
            if (self._composes and may_compose) or not kept or len(self._classes) > 60_000:
                return _REWRITTEN
        probe = "x{0}{0}X{0} {0}1{0}.{0}".format(character)  # noqa: UP032
        cuts = tuple(len(piece.decode(errors="replace")) for piece in split(probe))
        own = character if character.isascii() and not character.isalnum() else None
        key = (category, ucd.script(character), cuts, own)
        if key not in self._classes:
            self._classes[key] = len(self._classes) + 2
            self._runs_whole[self._classes[key]] = (
                category[0] == "L" and len(split(character * 300)) == 1
            )
        return self._classes[key]

    def _cuts_by_shape(
        self, shapes: Ragged, short: Ragged, rows: np.ndarray
    ) -> tuple[np.ndarray, Ragged, np.ndarray]:
        """Each row's shape, each shape's cuts, and the shapes whose cuts could not be told."""
        tally = Tally()
        shape_of = tally.add(shapes.take(rows))
        distinct = tally.result()[0].byte_rows()
        examples = np.empty(len(distinct), dtype=np.int64)
        examples[shape_of] = rows
        found, known = [], self._cuts
        for shape, row in zip(distinct, examples.tolist(), strict=True):
            if shape not in known:
                example = short.values[short.offsets[row] : short.offsets[row + 1]]
                known[shape] = self._ask(example.tobytes().decode("utf-32-le"))
            found.append(known[shape])
        if len(known) > _SHAPES_REMEMBERED:
            self._cuts = {}
        flat = np.array([cut for cuts in found for cut in cuts or ()], dtype=np.int64)
        lengths = np.array([len(cuts or ()) for cuts in found], dtype=np.int64)
        unaligned = np.array([cuts is None for cuts in found], dtype=bool)
        return shape_of, Ragged(flat.reshape(-1, 3), offsets_of(lengths)), unaligned

    def _ask(self, chunk: str) -> list[Cut] | None:
        cuts, position = [], int(chunk.startswith(" "))
        for piece in self._pipeline.pre_tokens_in_line(chunk):
            text = piece.decode(errors="replace")
            body = text.removeprefix(" ")
            if not chunk.startswith(body, position):
                return None
            cuts.append((len(text) - len(body), position, position + len(body)))
            position += len(body)
        return cuts if position == len(chunk) else None


def _is_jamo(character: str) -> bool:
    return "\u1100" <= character <= "\u11ff"
