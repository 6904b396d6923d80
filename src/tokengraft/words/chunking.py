"""Cutting text into chunks and counting them."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from tokengraft.arrays import Ragged, Tally, compiled, spans
from tokengraft.unicode.scripts import code_points
from tokengraft.words.counts import WordCounts

MAX_CHUNK_BYTES = 256
_STEP_BYTES = 1 << 19  # what several passes read should stay in the processor's cache
# Scripts without spaces would make every sentence a chunk, so these marks start a new one.
_IS_SENTENCE_MARK = np.zeros(1 << 16, dtype=bool)
_IS_SENTENCE_MARK[code_points("、。「」『』《》，！？：；（）།។៕၊။፡።")] = True


def cut_chunks(block: bytes) -> Ragged:
    """All of a block as rows: chunks, and each whitespace byte that leads no chunk."""
    data, starts = np.frombuffer(block, dtype=np.uint8), np.empty(len(block) + 1, dtype=np.int64)
    offsets = starts[: _find_starts(data, _IS_SENTENCE_MARK, starts)]
    lengths = np.diff(offsets)
    if len(long := np.flatnonzero(lengths > MAX_CHUNK_BYTES)):
        extra = (lengths[long] - 1) // MAX_CHUNK_BYTES
        cuts = np.repeat(offsets[long], extra) + MAX_CHUNK_BYTES * spans(np.ones_like(extra), extra)
        for _ in range(3):
            cuts -= data[cuts] & 0xC0 == 0x80
        offsets = np.insert(offsets, np.repeat(long + 1, extra), cuts)
    return Ragged(data, offsets)


@compiled
def _find_starts(data: np.ndarray, is_mark: np.ndarray, starts: np.ndarray) -> int:
    found = previous = 0
    for at in range(len(data)):
        byte = data[at]
        begins = (byte <= 0x20) | (previous < 0x20)
        if byte >> 4 == 0xE and at + 2 < len(data):
            begins |= is_mark[(byte & 15) << 12 | (data[at + 1] & 63) << 6 | data[at + 2] & 63]
        starts[np.uint64(found)] = at  # written always and kept at times, which needs no branch
        found += begins
        previous = byte
    starts[found] = len(data)
    return found + 1


def count_chunks(blocks: Iterable[bytes]) -> WordCounts:
    """Count blocks of text in memory. Small blocks of whole lines are joined first."""
    tally, waiting = Tally(), list[bytes]()
    for block in chain(blocks, [None]):
        waiting.append(block or b"")
        if block is None or sum(map(len, waiting)) > _STEP_BYTES or block[-1:] not in b"\n":
            tally.add(cut_chunks(b"".join(waiting)))
            waiting.clear()
    rows, weights = tally.result()
    is_blank = (rows.lengths == 1) & (rows.values[rows.offsets[:-1]] <= 0x20)
    return WordCounts.of_rows(rows, weights).where(~is_blank)


def uncut_runs(block: bytes) -> Ragged:
    """The runs without whitespace that `cut_chunks` cuts inside, each in one piece."""
    chunks = cut_chunks(block)
    starts, data = chunks.offsets[1:-1], chunks.values
    inner = (data[starts] > 0x20) & (data[starts - 1] >= 0x20)
    runs = Ragged(data, np.concatenate([[0], starts[~inner], [len(data)]]))
    return runs.take(np.unique(np.searchsorted(runs.offsets, starts[inner]) - 1))
