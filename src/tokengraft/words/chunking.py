"""Cutting text into chunks and counting them."""

from collections.abc import Iterable

import numpy as np

from tokengraft.arrays.compiled import compiled
from tokengraft.arrays.ragged import Ragged, spans
from tokengraft.arrays.tally import Tally
from tokengraft.unicode.scripts import code_points
from tokengraft.words.counts import WordCounts

MAX_CHUNK_BYTES = 256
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
    """Count blocks of text in memory, on one core, while other threads run."""
    tally = Tally()
    for block in blocks:
        tally.add(cut_chunks(block))
    rows, weights = tally.result()
    is_blank = (rows.lengths == 1) & (rows.values[rows.offsets[:-1]] <= 0x20)
    return WordCounts.of_rows(rows, weights).where(~is_blank)
