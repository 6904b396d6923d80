"""The compiled core of BPE learning: counts of neighbouring pairs, kept exact under merges.

Words are linked lists of cells. Each cell knows the pair that starts at it, and each pair lists
the cells where it has stood. A merge only makes pairs that hold the new token, so no hash table
is needed, and only lowers the others, so the heap may be corrected lazily.
"""

import numpy as np
import pyarrow as pa

from tokengraft.compiled import compiled
from tokengraft.ragged import Ragged

_SYMBOL, _BEFORE, _AFTER, _PAIR, _WORD = range(5)  # columns of a cell
_LEFT, _RIGHT, _FIRST_LINK = range(3)  # columns of a pair
_PAIRS, _LINKS, _HEAP = range(3)  # how many of each are in use
_NONE = -1


class PairCounts:
    """Yields pairs by falling count, ties to the lowest ids. A pair not merged is passed over."""

    def __init__(self, words: Ragged, weights: np.ndarray, symbols: int) -> None:
        """`symbols` bounds the ids, those of merged tokens included."""
        size = len(words.values)
        cells = np.empty((size, 5), dtype=np.int32)
        cells[:, _SYMBOL] = words.values
        cells[:, _BEFORE] = np.arange(-1, size - 1, dtype=np.int32)
        cells[:, _AFTER] = np.arange(1, size + 1, dtype=np.int32)
        filled = words.lengths > 0
        cells[words.offsets[:-1][filled], _BEFORE] = _NONE
        cells[words.offsets[1:][filled] - 1, _AFTER] = _NONE
        cells[:, _WORD] = np.repeat(np.arange(len(words), dtype=np.int32), words.lengths)
        cells[:, _PAIR] = _NONE
        starts = np.flatnonzero(cells[:, _AFTER] != _NONE)
        keys = words.values[starts].astype(np.int64) << 32 | words.values[starts + 1]
        distinct = pa.array(keys).dictionary_encode()
        cells[starts, _PAIR] = distinct.indices.to_numpy()
        keys = distinct.dictionary.to_numpy()

        # Each merge of two cells makes at most two pairs. Pages never touched cost no memory.
        capacity = 3 * size + 1
        pairs = np.empty((capacity, 3), dtype=np.int32)
        pairs[: len(keys)] = np.stack([keys >> 32, keys & 0xFFFFFFFF, np.full(len(keys), _NONE)], 1)
        counts = np.zeros(capacity, dtype=np.int64)
        links = np.empty((capacity, 2), dtype=np.int32)
        heap = np.empty((capacity, 2), dtype=np.int64)
        used = np.array([len(keys), 0, len(keys)], dtype=np.int64)
        weights = weights.astype(np.int64)
        _link_cells(cells, weights, pairs, counts, links, used)
        order = np.lexsort((keys, -counts[: len(keys)]))  # a sorted array is a heap
        heap[: len(keys)] = np.stack([counts[order], order], axis=1)
        newest = np.full((symbols, 2), _NONE, dtype=np.int32)
        self._state = (cells, weights, pairs, counts, links, heap, newest, used)
        self._offered = _NONE
        self._merged_as = _NONE

    def __iter__(self) -> "PairCounts":
        return self

    def __next__(self) -> tuple[int, int, int]:
        """The left id, the right id and the count of the best pair not yet offered."""
        self._offered, left, right, count = _advance(*self._state, self._offered, self._merged_as)
        self._merged_as = _NONE
        if self._offered == _NONE:
            raise StopIteration
        return left, right, count

    def merge(self, token: int) -> None:
        """Join the pair just offered, into an id that no word has held."""
        self._merged_as = token


@compiled
def _link_cells(
    cells: np.ndarray,
    weights: np.ndarray,
    pairs: np.ndarray,
    counts: np.ndarray,
    links: np.ndarray,
    used: np.ndarray,
) -> None:
    for cell in range(len(cells)):
        pair = cells[cell, _PAIR]
        if pair != _NONE:
            counts[pair] += weights[cells[cell, _WORD]]
            links[used[_LINKS], 0] = cell
            links[used[_LINKS], 1] = pairs[pair, _FIRST_LINK]
            pairs[pair, _FIRST_LINK] = used[_LINKS]
            used[_LINKS] += 1


@compiled
def _advance(
    cells: np.ndarray,
    weights: np.ndarray,
    pairs: np.ndarray,
    counts: np.ndarray,
    links: np.ndarray,
    heap: np.ndarray,
    newest: np.ndarray,
    used: np.ndarray,
    offered: int,
    token: int,
) -> tuple[int, int, int, int]:
    """Merge the offered pair if a token is given, then take the best pair off the heap."""
    if token != _NONE:
        known = used[_PAIRS]
        _merge(cells, weights, pairs, counts, links, newest, used, offered, token)
        for pair in range(known, used[_PAIRS]):
            if counts[pair] > 0:
                used[_HEAP] += 1
                _place(heap, pairs, used[_HEAP], used[_HEAP] - 1, counts[pair], pair)
    while used[_HEAP] > 0:
        count, pair = heap[0, 0], heap[0, 1]
        if 0 < counts[pair] < count:
            _place(heap, pairs, used[_HEAP], np.int64(0), counts[pair], pair)
            continue
        used[_HEAP] -= 1
        last = used[_HEAP]
        _place(heap, pairs, last, np.int64(0), heap[last, 0], heap[last, 1])
        if counts[pair] > 0:
            return pair, int(pairs[pair, _LEFT]), int(pairs[pair, _RIGHT]), count
    return _NONE, _NONE, _NONE, 0


@compiled
def _merge(
    cells: np.ndarray,
    weights: np.ndarray,
    pairs: np.ndarray,
    counts: np.ndarray,
    links: np.ndarray,
    newest: np.ndarray,
    used: np.ndarray,
    merged: int,
    token: int,
) -> None:
    known = used[_PAIRS]
    link = pairs[merged, _FIRST_LINK]
    while link != _NONE:
        cell = links[link, 0]
        link = links[link, 1]
        if cells[cell, _PAIR] != merged:
            continue
        # In a run such as "aaa" merging goes from the left.
        while cells[cell, _BEFORE] != _NONE and cells[cells[cell, _BEFORE], _PAIR] == merged:
            cell = cells[cell, _BEFORE]
        weight = weights[cells[cell, _WORD]]
        while cell != _NONE and cells[cell, _PAIR] == merged:
            before, second = cells[cell, _BEFORE], cells[cell, _AFTER]
            after = cells[second, _AFTER]
            for ended in (before, cell, second):
                if ended != _NONE and cells[ended, _PAIR] != _NONE:
                    counts[cells[ended, _PAIR]] -= weight
                    cells[ended, _PAIR] = _NONE
            cells[cell, _SYMBOL] = token
            cells[cell, _AFTER] = after
            if after != _NONE:
                cells[after, _BEFORE] = cell
            for start in (before, cell):
                if start == _NONE or cells[start, _AFTER] == _NONE:
                    continue
                left, right = cells[start, _SYMBOL], cells[cells[start, _AFTER], _SYMBOL]
                other, side = (left, 0) if right == token else (right, 1)
                if newest[other, side] < known:
                    newest[other, side] = used[_PAIRS]
                    pairs[used[_PAIRS], _LEFT] = left
                    pairs[used[_PAIRS], _RIGHT] = right
                    pairs[used[_PAIRS], _FIRST_LINK] = _NONE
                    used[_PAIRS] += 1
                pair = newest[other, side]
                cells[start, _PAIR] = pair
                counts[pair] += weight
                links[used[_LINKS], 0] = start
                links[used[_LINKS], 1] = pairs[pair, _FIRST_LINK]
                pairs[pair, _FIRST_LINK] = used[_LINKS]
                used[_LINKS] += 1
            cell = after


@compiled
def _precedes(pairs: np.ndarray, count: int, pair: int, other_count: int, other: int) -> bool:
    if count != other_count:
        return count > other_count
    column = _LEFT if pairs[pair, _LEFT] != pairs[other, _LEFT] else _RIGHT
    return bool(pairs[pair, column] < pairs[other, column])


@compiled
def _place(
    heap: np.ndarray, pairs: np.ndarray, size: int, at: int | np.int64, count: int, pair: int
) -> None:
    """Put an entry into the hole at `at`, moving it up or down to where it belongs."""
    while True:
        other = (at - 1) // 2
        if at == 0 or not _precedes(pairs, count, pair, heap[other, 0], heap[other, 1]):
            other = 2 * at + 1
            if other + 1 < size and _precedes(
                pairs, heap[other + 1, 0], heap[other + 1, 1], heap[other, 0], heap[other, 1]
            ):
                other += 1
            if other >= size or not _precedes(pairs, heap[other, 0], heap[other, 1], count, pair):
                break
        heap[at, 0] = heap[other, 0]
        heap[at, 1] = heap[other, 1]
        at = other
    heap[at, 0] = count
    heap[at, 1] = pair
