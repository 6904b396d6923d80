"""What the compiled loops share: the compiler's settings and an integer hash table."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., object])
EMPTY = -1


def compiled(function: Function) -> Function:
    """Compile on first use, without the GIL, and keep the machine code for later runs."""
    try:
        return cast(Function, numba.njit(cache=True, nogil=True)(function))
    except RuntimeError:  # neither the package's folder nor the user's cache is writable
        return cast(Function, numba.njit(nogil=True)(function))


def new_table(entries: int) -> np.ndarray:
    """Rows of (key, value) for open addressing, at most half full."""
    return np.full((1 << (2 * entries + 1).bit_length(), 2), EMPTY, dtype=np.int64)


@compiled
def slot_of(table: np.ndarray, key: int) -> int:
    """The row that holds a non-negative key, or the empty one where it belongs."""
    mask = len(table) - 1
    slot = int((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(33))
    slot = np.int64(slot) & mask  # type: ignore[assignment]
    while table[slot, 0] != key and table[slot, 0] != EMPTY:
        slot = (slot + 1) & mask
    return slot
