"""Byte-pair encoding of many texts at once, exactly as `tokenizers` runs the merges."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from tokengraft.arrays import EMPTY, Ragged, compiled, in_parallel, new_table, slot_of
from tokengraft.unicode.alphabet import BYTE_CHARACTERS, Alphabet
from tokengraft.unicode.scripts import CODE_POINTS

_LOW = 0xFFFFFFFF
_NO_MERGE = 0x7FFFFFFF << 32
_BATCH_ROWS = 50_000
_LONG_ROW = 96  # symbols; below this, a scan finds the next merge sooner than a tree


def missing_unit(symbol: int) -> int:
    """The character or byte behind a negative symbol, which stands for one without a token."""
    return -1 - symbol


class BpeEncoder:
    """Runs a vocabulary's merges, without whole-word look-up, byte fallback or unknowns."""

    def __init__(self, alphabet: Alphabet, ids: Mapping[str, int], merges: np.ndarray) -> None:
        self._alphabet, self._ids = alphabet, ids
        self._ranks = new_table(len(merges))
        _index_merges(self._ranks, merges)
        self._unit_ids = -1 - np.arange(256 if alphabet.byte_level else CODE_POINTS, dtype=np.int32)
        if alphabet.byte_level:
            units = {byte: ids[c] for byte, c in enumerate(BYTE_CHARACTERS) if c in ids}
        else:
            units = {ord(token): ids[token] for token in ids if len(token) == 1}
            units[ord(" ")] = ids.get(alphabet.space, -1 - ord(" "))
        self._unit_ids[list(units)] = list(units.values())

    def symbols(self, texts: Ragged) -> Ragged:
        """Each text as the single characters or bytes that merging starts from."""
        alphabet = self._alphabet
        if alphabet.marks_words:
            return Ragged.of_ids([self._marked_symbols(text) for text in texts.byte_rows()])
        units = texts if alphabet.byte_level else texts.decoded()
        return Ragged(self._unit_ids[units.values], units.offsets)

    def _marked_symbols(self, text: bytes) -> list[int]:
        alphabet = self._alphabet
        starts = bool(alphabet.continuation) and text.startswith(b" ")
        ends = bool(alphabet.word_end) and text.endswith(b" ")
        core = text[starts : len(text) - ends]
        units = [BYTE_CHARACTERS[b] for b in core] if alphabet.byte_level else list(core.decode())
        names = [alphabet.continuation + unit for unit in units]
        if starts and names:
            names[0] = units[0]
        if ends and names:
            names[-1] += alphabet.word_end
        return [self._ids.get(n, -1 - ord(u)) for n, u in zip(names, units, strict=True)]

    def encode(self, texts: Ragged) -> Ragged:
        return self.encode_with_last_ranks(texts)[0]

    def encode_with_last_ranks(self, texts: Ragged) -> tuple[Ragged, np.ndarray]:
        """The pieces of each text, and the rank of the last merge that fired in it, or -1."""
        if len(texts) > _BATCH_ROWS:
            done = in_parallel(self.encode_with_last_ranks, texts.batches(_BATCH_ROWS))
            pieces, ranks = zip(*done, strict=True)
            return Ragged.concatenate(pieces), np.concatenate(ranks)
        return self._merged(self.symbols(texts))[:2]

    def joining_rank(self, text: bytes, symbol: int) -> int:
        """The rank of the merge that joins a text's n-th symbol to its left. There must be one."""
        return int(self._merged(self.symbols(Ragged.of_bytes([text])))[2][symbol])

    def _merged(self, symbols: Ragged) -> tuple[Ragged, np.ndarray, np.ndarray]:
        values, offsets = symbols.values, symbols.offsets.copy()
        last_ranks = np.full(len(symbols), -1, dtype=np.int32)
        scratch = np.empty((4, 2 * int(symbols.lengths.max(initial=0)) + 1), dtype=np.int64)
        _merge_rows(values, offsets, self._ranks, last_ranks, scratch)
        return Ragged(values[: offsets[-1]].copy(), offsets), last_ranks, scratch[1]

    def trace(self, text: bytes) -> Iterator[tuple[int | None, Sequence[int]]]:
        """The starting symbols of a text, then each merge's rank with the pieces after it."""
        pieces = self.symbols(Ragged.of_bytes([text])).values.tolist()
        yield None, tuple(pieces)
        while len(pieces) > 1:
            best, at = min((_merge_of(self._ranks, *p), i) for i, p in enumerate(pairwise(pieces)))
            if best == _NO_MERGE:
                return
            pieces[at : at + 2] = [best & _LOW]
            yield best >> 32, tuple(pieces)


@compiled
def _index_merges(table: np.ndarray, merges: np.ndarray) -> None:
    for rank in range(len(merges)):
        key = np.int64(merges[rank, 0]) << 32 | merges[rank, 1]
        slot = slot_of(table, key)
        table[slot, 0], table[slot, 1] = key, rank << 32 | merges[rank, 2]


@compiled
def _merge_of(table: np.ndarray, left: int, right: int) -> int:
    """A pair's rank and result, as the two halves of one number."""
    if left < 0 or right < 0:
        return _NO_MERGE
    found: int = table[slot_of(table, int(np.int64(left) << 32 | right)), 1]
    return _NO_MERGE if found == EMPTY else found


@compiled
def _lift(tree: np.ndarray, leaves: int, node: int) -> None:
    """Renew the minima above a leaf. Nodes 2n and 2n + 1 are the children of `leaves` + n."""
    while node < 2 * leaves - 2:
        parent = leaves + node // 2
        tree[parent], node = min(tree[node], tree[node ^ 1]), parent


@compiled
def _merge_rows(
    values: np.ndarray,
    offsets: np.ndarray,
    table: np.ndarray,
    last_ranks: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Merge each row in place, lowest rank and leftmost first, and close the gaps.

    Where a symbol was joined to its left, `result` keeps the rank that did it.
    """
    order, result, before, after = scratch[0], scratch[1], scratch[2], scratch[3]
    start = out = 0
    for row in range(len(offsets) - 1):
        size = offsets[row + 1] - start
        for at in range(size):
            right = values[start + at + 1] if at + 1 < size else -1
            result[at] = _merge_of(table, values[start + at], right)
            order[at], before[at], after[at] = result[at] & ~_LOW | at, at - 1, at + 1
        is_long = size > _LONG_ROW
        for at in range(size if is_long else 0):
            _lift(order, size, at)
        while True:
            best = order[2 * size - 2] if is_long else _NO_MERGE
            for at in range(0 if is_long else size - 1):
                best = min(best, order[at])
            if best >= _NO_MERGE:
                break
            at, last_ranks[row] = best & _LOW, best >> 32
            gone = after[at]
            values[start + at], order[gone], result[gone] = result[at] & _LOW, _NO_MERGE, best >> 32
            after[at] = after[gone]
            before[after[at]] = at
            for left in (max(before[at], 0), at):
                right = values[start + after[left]] if after[left] < size else -1
                result[left] = _merge_of(table, values[start + left], right)
                order[left] = result[left] & ~_LOW | left
            if is_long:
                for changed in (max(before[at], 0), at, gone):
                    _lift(order, size, changed)
        at = 0
        while at < size:
            values[out], out, at = values[start + at], out + 1, after[at]
        start, offsets[row + 1] = start + size, out
