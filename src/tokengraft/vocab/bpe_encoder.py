"""Byte-pair encoding of many texts at once, exactly as `tokenizers` runs the merges."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tokengraft.arrays.compiled import EMPTY, compiled, new_table, slot_of
from tokengraft.arrays.ragged import Ragged
from tokengraft.arrays.threads import in_parallel
from tokengraft.unicode.alphabet import BYTE_CHARACTERS, Alphabet
from tokengraft.unicode.scripts import CODE_POINTS

NO_RANK = np.iinfo(np.int32).max
_BATCH_ROWS = 50_000


def missing_unit(symbol: int) -> int:
    """The character or byte behind a negative symbol, which stands for one without a token."""
    return -1 - symbol


class BpeEncoder:
    """Runs a vocabulary's merges, without whole-word look-up, byte fallback or unknowns."""

    def __init__(self, alphabet: Alphabet, ids: Mapping[str, int], merges: np.ndarray) -> None:
        self._alphabet, self._ids, self._merges = alphabet, ids, merges
        self._ranks = new_table(len(merges))
        _index_merges(self._ranks, merges)
        self._unit_ids = -1 - np.arange(256 if alphabet.byte_level else CODE_POINTS, dtype=np.int32)
        if alphabet.byte_level:
            units = {byte: ids[c] for byte, c in enumerate(BYTE_CHARACTERS) if c in ids}
        else:
            units = {ord(token): index for token, index in ids.items() if len(token) == 1}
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
        names = [alphabet.continuation * (i > 0 or not starts) + u for i, u in enumerate(units)]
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
        symbols = self.symbols(texts)
        values, offsets = symbols.values, symbols.offsets.copy()
        last_ranks = np.full(len(symbols), -1, dtype=np.int32)
        scratch = np.empty(int(symbols.lengths.max(initial=0)) + 1, dtype=np.int32)
        _merge_rows(values, offsets, self._ranks, self._merges, last_ranks, scratch)
        return Ragged(values[: offsets[-1]].copy(), offsets), last_ranks

    def trace(self, text: bytes) -> Iterator[tuple[int | None, Sequence[int]]]:
        """The starting symbols of a text, then each merge's rank with the pieces after it."""
        pieces = self.symbols(Ragged.of_bytes([text])).values.tolist()
        yield None, tuple(pieces)
        while len(pieces) > 1:
            rank, at = min(
                (_rank(self._ranks, pieces[i], pieces[i + 1]), i) for i in range(len(pieces) - 1)
            )
            if rank == NO_RANK:
                return
            pieces[at : at + 2] = [int(self._merges[rank, 2])]
            yield rank, tuple(pieces)


@compiled
def _index_merges(table: np.ndarray, merges: np.ndarray) -> None:
    for rank in range(len(merges)):
        key = np.int64(merges[rank, 0]) << 32 | merges[rank, 1]
        slot = slot_of(table, key)
        table[slot, 0] = key
        table[slot, 1] = rank


@compiled
def _rank(table: np.ndarray, left: int, right: int) -> int:
    if left < 0 or right < 0:
        return NO_RANK
    rank: int = table[slot_of(table, int(np.int64(left) << 32 | right)), 1]
    return NO_RANK if rank == EMPTY else rank


@compiled
def _merge_rows(
    values: np.ndarray,
    offsets: np.ndarray,
    table: np.ndarray,
    merges: np.ndarray,
    last_ranks: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """Merge each row in place, lowest rank and leftmost first, and close the gaps."""
    start = out = 0
    for row in range(len(offsets) - 1):
        size = offsets[row + 1] - start
        for i in range(size):
            values[out + i] = values[start + i]
        start += size
        for i in range(size - 1):
            ranks[i] = _rank(table, values[out + i], values[out + i + 1])
        while size > 1:
            at = 0
            for i in range(1, size - 1):
                if ranks[i] < ranks[at]:
                    at = i
            if ranks[at] == NO_RANK:
                break
            last_ranks[row] = ranks[at]
            values[out + at] = merges[ranks[at], 2]
            size -= 1
            for i in range(at + 1, size):
                values[out + i] = values[out + i + 1]
                ranks[i] = ranks[i + 1]
            for i in range(max(at - 1, 0), min(at + 1, size - 1)):
                ranks[i] = _rank(table, values[out + i], values[out + i + 1])
        out += size
        offsets[row + 1] = out
