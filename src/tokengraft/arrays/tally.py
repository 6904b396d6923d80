"""Telling equal rows from new ones, and adding up their weights, in one compiled pass."""

from collections.abc import Sequence

import numpy as np

from tokengraft.arrays.compiled import compiled
from tokengraft.arrays.ragged import Ragged, Weighted

_START, _WEIGHT = range(2)
_AHEAD = 64  # rows
_LOW = 0xFFFFFFFF
_MIX = 0x2545F4914F6CDD1D


class Tally:
    """The distinct rows seen so far, in order of first appearance."""

    def __init__(self, kind: type | np.dtype = np.uint8) -> None:
        self._kind, self._size = np.dtype(kind), 0
        self._slots = np.zeros(1 << 12, dtype=np.int64)  # a row's hash, and its number plus one
        self._rows = np.zeros((len(self._slots) // 2 + 1, 2), dtype=np.int64)
        self._bytes = np.zeros(8, dtype=np.uint8)

    def add(self, rows: Ragged, weights: np.ndarray | None = None) -> np.ndarray:
        """Count each row once, or by its weight. Returns its number among the distinct rows."""
        data = _grown(rows.values.view(np.uint8), rows.values.nbytes + 8)
        weights = np.ones(len(rows), np.int64) if weights is None else weights.astype(np.int64)
        used = self._rows[self._size, _START]
        if used + len(data) > len(self._bytes):
            self._bytes = _grown(self._bytes[:used], 2 * used + len(data))
        eights, offsets = _eights(data), rows.offsets * self._kind.itemsize
        numbers, done = _hashes(eights, offsets), 0
        while True:
            state = (self._slots, self._rows, _eights(self._bytes), self._size)
            done, self._size, _ = _add_rows(eights, offsets, weights, numbers, done, *state)
            if done == len(rows):
                return numbers
            size = max(2 * len(self._slots), 1 << (len(rows) - done).bit_length())
            self._slots = _rehashed(self._slots, np.zeros(size, dtype=np.int64))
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


def _eights(data: np.ndarray) -> np.ndarray:
    """The eight bytes from each position as one number, so that most words take two steps."""
    return np.ndarray(len(data) - 7, "<i8", data.data, strides=(1,))


@compiled
def _first_bytes(eight: int, count: int) -> int:
    return eight << 8 * max(8 - count, 0)


@compiled
def _hashes(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    codes = np.empty(len(offsets) - 1, dtype=np.int64)
    for row in range(len(codes)):
        code = offsets[row + 1] - offsets[row]
        for at in range(offsets[row], offsets[row + 1], 8):
            code = (code ^ _first_bytes(data[at], offsets[row + 1] - at)) * _MIX
            code ^= code >> 32
        codes[row] = (code * _MIX >> 33) & 0x7FFFFFFF
    return codes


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
) -> tuple[int, int, int]:
    """Turn hashes into numbers, from row `first` until all are in or the table is half full."""
    mask, fetched = len(slots) - 1, 0
    for row in range(first, len(numbers)):
        if size == len(rows) - 1:
            return row, size, fetched
        if row % _AHEAD == 0:  # prefetch: these loads overlap, and leave the rows in the cache
            for soon in range(row, min(row + _AHEAD, len(numbers))):
                fetched += stored[rows[slots[numbers[soon] & mask] & _LOW, _START]]
        start, length, code = offsets[row], offsets[row + 1] - offsets[row], numbers[row]
        slot, number = code & mask, -1
        while slots[slot] and number < 0:
            if slots[slot] >> 32 == code:
                number = (slots[slot] & _LOW) - 1
                there = rows[number, _START]
                differs = rows[number + 1, _START] - there - length
                for at in range(0, 0 if differs else length, 8):
                    differs |= _first_bytes(stored[there + at] ^ data[start + at], length - at)
                number = -1 if differs else number
            slot = (slot + 1) & mask
        if number < 0:
            number, size, there = size, size + 1, rows[size, _START]
            slots[slot], rows[size, _START] = code << 32 | size, there + length
            for at in range(0, length, 8):
                stored[there + at] = data[start + at]
        rows[number, _WEIGHT] += weights[row]
        numbers[row] = number
    return len(numbers), size, fetched


@compiled
def _rehashed(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    for entry in old:
        if entry:
            slot = (entry >> 32) & (len(new) - 1)
            while new[slot]:
                slot = (slot + 1) & (len(new) - 1)
            new[slot] = entry
    return new
