"""The compiled core of BPE learning: counts of neighbouring pairs, kept exact under merges.

Words are linked lists of cells. Each cell knows the pair that starts at it, and each pair lists,
from left to right, the cells where it has stood. A merge only makes pairs that hold the new token,
so no hash table is needed, and only lowers the others, so the heap may be corrected lazily. Most
pairs are too rare ever to be merged, so the heap holds only those above a floor, which sinks.
"""

from bisect import bisect_left

import numpy as np

from tokengraft.arrays import EMPTY, Ragged, compiled, new_table, slot_of

_SYMBOL, _BEFORE, _AFTER, _PAIR, _WORD = range(5)  # columns of a cell
_LEFT, _RIGHT, _FIRST, _END = range(4)  # columns of a pair; the last two are its `places`
_AHEAD = 32
_PAIRS, _PLACES, _HEAP, _FLOOR, _FETCHED = range(5)  # how many of each are in use, and the floor
_NONE = -1

State = tuple[np.ndarray, ...]


class PairCounts:
    """Yields pairs by falling count, ties to the lowest ids. A pair not merged is passed over."""

    def __init__(self, words: Ragged, weights: np.ndarray, symbols: int) -> None:
        """`symbols` bounds the ids, those of merged tokens included."""
        # Each merge of two cells makes at most two pairs. Pages never touched cost no memory.
        capacity, table = 3 * len(words.values) + 1, new_table(len(words.values) // 16 + 1)
        cells = np.empty((len(words.values), 5), dtype=np.int32)
        pairs = np.empty((capacity, 4), dtype=np.int32)
        places = np.empty(capacity, dtype=np.int32)
        counts, weights = np.empty(capacity, dtype=np.int64), weights.astype(np.int64)
        heap = np.empty((capacity, 3), dtype=np.int64)
        newest = np.full((symbols, 2), _NONE, dtype=np.int32)
        used = np.array([0, 0, 0, np.iinfo(np.int64).max, 0])
        touched = np.empty(len(cells) + 1, dtype=np.int32)
        self._state = (cells, weights, pairs, counts, places, heap, newest, used, touched)
        while not _link_cells(words.values.astype(np.int32), words.offsets, table, self._state):
            table = new_table(2 * len(table))
        self._offered = self._merged_as = _NONE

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

    def reweigh(self, weights: np.ndarray) -> None:
        """Give the words other weights. A word whose weight was above zero must stay above it."""
        self._finish_merge()
        cells, current, _, counts, _, _, _, used, _ = self._state
        current[:] = weights
        _recount(cells, current, counts[: used[_PAIRS]])
        used[_HEAP], used[_FLOOR] = 0, np.iinfo(np.int64).max  # the next step fills the heap anew

    def pairs_left(self, first_word: int) -> np.ndarray:
        """For each word from this one on, how many pairs it still has."""
        self._finish_merge()
        cells, weights, *_ = self._state
        tail = cells[bisect_left(cells[:, _WORD], first_word) :]
        words = tail[tail[:, _PAIR] != _NONE, _WORD]
        return np.bincount(words - first_word, minlength=len(weights) - first_word)

    def _finish_merge(self) -> None:
        """A merge is otherwise made only when the next pair is asked for."""
        if self._merged_as != _NONE:
            cells, weights, pairs, counts, places, _, newest, used, touched = self._state
            state = (cells, weights, pairs, counts, places, newest, used, touched)
            _merge(state, self._offered, self._merged_as)
            self._merged_as = _NONE
            used[_HEAP], used[_FLOOR] = 0, np.iinfo(np.int64).max


@compiled
def _recount(cells: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> None:
    """A pair that was passed over has no count above zero, and gets none."""
    is_open = counts > 0
    counts[:] = 0
    for cell in range(len(cells)):
        pair = cells[cell, _PAIR]
        if pair != _NONE and is_open[pair]:
            counts[pair] += weights[cells[cell, _WORD]]


@compiled
def _link_cells(values: np.ndarray, offsets: np.ndarray, table: np.ndarray, state: State) -> bool:
    """False if the table is too small for the pairs."""
    cells, weights, pairs, counts, places, _, _, used, touched = state
    found = 0
    for word in range(len(offsets) - 1):
        for cell in range(offsets[word], offsets[word + 1]):
            after, pair = cell + 1 if cell + 1 < offsets[word + 1] else _NONE, _NONE
            if after != _NONE:
                key = np.int64(values[cell]) << 32 | values[after]
                slot = slot_of(table, key)
                if table[slot, 0] == EMPTY:
                    if 2 * found >= len(table):
                        return False
                    table[slot, 0], table[slot, 1] = key, found
                    pairs[found, _LEFT], pairs[found, _RIGHT] = values[cell], values[after]
                    pairs[found, _END] = counts[found] = 0
                    found += 1
                pair = table[slot, 1]
                counts[pair] += weights[word]
            cells[cell, _SYMBOL], cells[cell, _PAIR], cells[cell, _WORD] = values[cell], pair, word
            cells[cell, _BEFORE] = cell - 1 if cell > offsets[word] else _NONE
            cells[cell, _AFTER], touched[cell] = after, cell
    used[_PAIRS] = found
    _list_places(cells, pairs, places, used, touched[: len(cells)], np.int64(0))
    return True


@compiled
def _list_places(
    cells: np.ndarray,
    pairs: np.ndarray,
    places: np.ndarray,
    used: np.ndarray,
    touched: np.ndarray,
    known: int | np.int64,
) -> None:
    """Sort cells under the pairs, from `known` on, that start at them."""
    for cell in touched:
        if cells[cell, _PAIR] >= known:
            pairs[cells[cell, _PAIR], _END] += 1
    for pair in range(known, used[_PAIRS]):
        size = pairs[pair, _END]
        pairs[pair, _FIRST] = pairs[pair, _END] = used[_PLACES]
        used[_PLACES] += size
    for cell in touched:
        pair = cells[cell, _PAIR]
        if pair >= known:
            places[pairs[pair, _END]] = cell
            pairs[pair, _END] += 1


@compiled
def _advance(
    cells: np.ndarray,
    weights: np.ndarray,
    pairs: np.ndarray,
    counts: np.ndarray,
    places: np.ndarray,
    heap: np.ndarray,
    newest: np.ndarray,
    used: np.ndarray,
    touched: np.ndarray,
    offered: int,
    token: int,
) -> tuple[int, int, int, int]:
    """Merge the offered pair if a token is given, then take the best pair off the heap."""
    unranked = used[_PAIRS]
    if token != _NONE:
        _merge((cells, weights, pairs, counts, places, newest, used, touched), offered, token)
    while True:
        for pair in range(unranked, used[_PAIRS]):
            if counts[pair] >= used[_FLOOR]:
                used[_HEAP] += 1
                key = np.int64(pairs[pair, _LEFT]) << 32 | pairs[pair, _RIGHT]
                _place(heap, used[_HEAP], used[_HEAP] - 1, counts[pair], key, pair)
        while used[_HEAP] > 0:
            count, key, pair = heap[0, 0], heap[0, 1], heap[0, 2]
            if used[_FLOOR] <= counts[pair] < count:
                _place(heap, used[_HEAP], np.int64(0), counts[pair], key, pair)
                continue
            used[_HEAP] -= 1
            last = used[_HEAP]
            _place(heap, last, np.int64(0), heap[last, 0], heap[last, 1], heap[last, 2])
            if counts[pair] == count:
                counts[pair] = 0  # so that it is never offered again
                return pair, key >> 32, key & 0xFFFFFFFF, count
        highest = unranked = 0
        for pair in range(used[_PAIRS]):
            highest = max(highest, counts[pair])
        if not highest:
            return _NONE, _NONE, _NONE, 0
        used[_FLOOR] = highest // 4 + 1


@compiled
def _merge(state: State, merged: int, token: int) -> None:
    cells, weights, pairs, counts, places, newest, used, touched = state
    known, changed = used[_PAIRS], 0
    listed = places[pairs[merged, _FIRST] : pairs[merged, _END]]
    for at, cell in enumerate(listed):
        if at % _AHEAD == 0:  # prefetch: these loads overlap, and leave the cells in the cache
            for soon in listed[at : at + _AHEAD]:
                used[_FETCHED] += weights[cells[soon, _WORD]] + cells[cells[soon, _AFTER], _PAIR]
        if cells[cell, _PAIR] != merged:
            continue
        weight = weights[cells[cell, _WORD]]
        before, second = cells[cell, _BEFORE], cells[cell, _AFTER]
        after = cells[second, _AFTER]
        for ended in (before, cell, second):
            if ended != _NONE and cells[ended, _PAIR] != _NONE:
                counts[cells[ended, _PAIR]] -= weight
                cells[ended, _PAIR] = _NONE
        cells[cell, _SYMBOL], cells[cell, _AFTER] = token, after
        if after != _NONE:
            cells[after, _BEFORE] = cell
        for start in (before, cell):
            if start == _NONE or cells[start, _AFTER] == _NONE:
                continue
            left, right = cells[start, _SYMBOL], cells[cells[start, _AFTER], _SYMBOL]
            other, side = (left, 0) if right == token else (right, 1)
            if newest[other, side] < known:
                pair = newest[other, side] = used[_PAIRS]
                pairs[pair, _LEFT], pairs[pair, _RIGHT] = left, right
                pairs[pair, _END] = counts[pair] = 0
                used[_PAIRS] += 1
            cells[start, _PAIR] = newest[other, side]
            counts[newest[other, side]] += weight
            touched[changed] = start
            changed += 1
    _list_places(cells, pairs, places, used, touched[:changed], known)


@compiled
def _place(
    heap: np.ndarray, size: int, at: int | np.int64, count: int, key: int, pair: int
) -> None:
    """Put an entry into the hole at `at`, moving it up or down to where it belongs."""
    while True:
        other = (at - 1) // 2
        if at == 0 or (heap[other, 0], key) >= (count, heap[other, 1]):
            other = 2 * at + 1
            if other + 1 < size:
                other += (heap[other + 1, 0], heap[other, 1]) > (heap[other, 0], heap[other + 1, 1])
            if other >= size or (count, heap[other, 1]) >= (heap[other, 0], key):
                break
        heap[at, 0], heap[at, 1], heap[at, 2] = heap[other, 0], heap[other, 1], heap[other, 2]
        at = other
    heap[at, 0], heap[at, 1], heap[at, 2] = count, key, pair
