"""Cutting text into chunks and counting them, in Arrow and NumPy."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokengraft.ragged import Ragged, spans
from tokengraft.word_counts import WordCounts, arrow_rows, ragged_rows

MAX_CHUNK_BYTES = 256
# Scripts without spaces would make every sentence a chunk, so these marks start a new one.
_SENTENCE_MARKS = "、。「」『』《》，！？：；（）།។៕၊။፡።"
_MARK_CODES = np.array([int.from_bytes(mark.encode()) for mark in _SENTENCE_MARKS])


def cut_chunks(block: bytes) -> Ragged:
    """All of a block as rows: chunks, and each whitespace byte that leads no chunk."""
    data = np.frombuffer(block, dtype=np.uint8)
    starts = np.empty(len(data) + 1, dtype=bool)
    np.less_equal(data, 0x20, out=starts[:-1])
    starts[1:] |= data < 0x20
    starts[0] = starts[-1] = True
    leads = np.flatnonzero(data[:-2] >= 0xE0)
    if len(leads):
        codes = data[leads].astype(np.int32) << 16 | data[leads + 1].astype(np.int32) << 8
        starts[leads[np.isin(codes | data[leads + 2], _MARK_CODES)]] = True
    offsets = np.flatnonzero(starts)
    lengths = np.diff(offsets)
    if len(long := np.flatnonzero(lengths > MAX_CHUNK_BYTES)):
        extra = (lengths[long] - 1) // MAX_CHUNK_BYTES
        cuts = np.repeat(offsets[long], extra) + MAX_CHUNK_BYTES * spans(np.ones_like(extra), extra)
        for _ in range(3):
            cuts -= data[cuts] & 0xC0 == 0x80
        starts[cuts] = True
        offsets = np.flatnonzero(starts)
    return Ragged(data, offsets)


def count_chunks(block: bytes) -> WordCounts:
    """Count a little text in memory. `count_files` does it for corpora."""
    counted = pc.value_counts(arrow_rows(cut_chunks(block)))
    found = ragged_rows(counted.field(0))
    is_blank = (found.lengths == 1) & (found.values[found.offsets[:-1]] <= 0x20)
    chunks = counted.field(0).view(pa.large_string())
    return WordCounts(chunks, counted.field(1).to_numpy()).where(~is_blank)
