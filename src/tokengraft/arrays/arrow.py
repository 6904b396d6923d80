"""NumPy's arrays as Arrow's, over the same memory, and back."""

import numpy as np
import pyarrow as pa

from tokengraft.arrays.ragged import Ragged


def arrow_rows(rows: Ragged) -> pa.Array:
    """Rows of bytes as an Arrow array over the same memory."""
    buffers = [None, pa.py_buffer(rows.offsets), pa.py_buffer(rows.values)]
    return pa.Array.from_buffers(pa.large_binary(), len(rows), buffers)


def arrow_numbers(numbers: np.ndarray) -> pa.Array:
    """Like `pa.array`, which would import pandas and take half a second over that."""
    buffers = [None, pa.py_buffer(numbers.astype(np.int64))]
    return pa.Array.from_buffers(pa.int64(), len(numbers), buffers)


def ragged_rows(array: pa.Array) -> Ragged:
    """The reverse of `arrow_rows`, for any array of strings or bytes without nulls."""
    if not len(array):
        return Ragged.of_bytes([])
    array = array.cast(pa.large_binary())
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, dtype=np.int64)[array.offset :][: len(array) + 1]
    values = np.frombuffer(data or b"", dtype=np.uint8)[offsets[0] : offsets[-1]]
    return Ragged(values, offsets - offsets[0])
