"""Telling equal rows apart from new ones, and adding up their weights, in one compiled pass."""

from collections.abc import Sequence

import numpy as np

from tokengraft.arrays.compiled import compiled
from tokengraft.arrays.ragged import Ragged, Weighted

_START, _WEIGHT = range(2)
_LOW = 0xFFFFFFFF


class Tally:
    """The distinct rows seen so far, in order of first appearance."""

    def __init__(self, kind: type | np.dtype = np.uint8) -> None:
        self._kind = np.dtype(kind)
        self._size = 0
        self._slots = np.zeros(1 << 12, dtype=np.int64)  # a row's hash, and its number plus one
        self._rows = np.zeros((len(self._slots) // 2 + 1, 2), dtype=np.int64)
        self._bytes = np.empty(0, dtype=np.uint8)

    def add(self, rows: Ragged, weights: np.ndarray | None = None) -> np.ndarray:
        """Count each row once, or by its weight. Returns its number among the distinct rows."""
        data, offsets = rows.values.view(np.uint8), rows.offsets * self._kind.itemsize
        data.flags.writeable = False  # or each kind of array would be compiled for
        weights = np.ones(len(rows), np.int64) if weights is None else weights.astype(np.int64)
        used = self._rows[self._size, _START]
        if used + len(data) > len(self._bytes):
            self._bytes = _grown(self._bytes[:used], 2 * used + len(data))
        numbers, done = np.empty(len(rows), dtype=np.int64), 0
        while True:
            state = (self._slots, self._rows, self._bytes, self._size)
            done, self._size = _add_rows(data, offsets, weights, numbers, done, *state)
            if done == len(rows):
                return numbers
            self._slots = _rehashed(self._slots, np.zeros(2 * len(self._slots), dtype=np.int64))
            self._rows = _grown(self._rows, len(self._slots) // 2 + 1)

    def result(self) -> Weighted:
        offsets = self._rows[: self._size + 1, _START]
        values = self._bytes[: offsets[-1]].view(self._kind)
        weights = self._rows[: self._size, _WEIGHT].copy()
        return Ragged(values, offsets // self._kind.itemsize), weights


def distinct_rows(batches: Sequence[Weighted]) -> Weighted:
    """Equal rows as one, with their weights added."""
    tally = Tally(batches[0][0].values.dtype if batches else np.uint8)
    for batch in batches:
        tally.add(*batch)
    return tally.result()


def _grown(array: np.ndarray, size: int) -> np.ndarray:
    larger = np.zeros((size, *array.shape[1:]), dtype=array.dtype)
    larger[: len(array)] = array
    return larger


@compiled
def _add_rows(
    data: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    numbers: np.ndarray,
    first: int,
    slots: np.ndarray,
    rows: np.ndarray,
    stored: np.ndarray,
    size: int,
) -> tuple[int, int]:
    """Go on from row `first` until all are in or the table is half full."""
    mask = len(slots) - 1
    for row in range(first, len(numbers)):
        if size == len(rows) - 1:
            return row, size
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        code = length
        for at in range(start, start + length):
            code = code * 257 + data[np.uint64(at)]
        code = ((code ^ code >> 29) * 0x2545F4914F6CDD1D >> 33) & 0x7FFFFFFF
        slot, number = code & mask, -1
        while slots[slot] and number < 0:
            if slots[slot] >> 32 == code:
                number = (slots[slot] & _LOW) - 1
                there = rows[number, _START]
                differs = rows[number + 1, _START] - there - length
                for at in range(0 if differs else length):
                    differs |= stored[np.uint64(there + at)] ^ data[np.uint64(start + at)]
                number = -1 if differs else number
            slot = (slot + 1) & mask
        if number < 0:
            number, size, there = size, size + 1, rows[size, _START]
            slots[slot] = code << 32 | size
            rows[size, _START] = there + length
            for at in range(length):
                stored[there + at] = data[start + at]
        rows[number, _WEIGHT] += weights[row]
        numbers[row] = number
    return len(numbers), size


@compiled
def _rehashed(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    for entry in old:
        if entry:
            slot = (entry >> 32) & (len(new) - 1)
            while new[slot]:
                slot = (slot + 1) & (len(new) - 1)
            new[slot] = entry
    return new
