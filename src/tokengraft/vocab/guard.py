"""Text whose encoding a donor must not change."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from tokengraft.arrays import Ragged
from tokengraft.vocab.lattice import Lattice
from tokengraft.vocab.vocabulary import Vocabulary


def segmentations(
    vocabulary: Vocabulary, batches: Sequence[Ragged]
) -> Iterator[tuple[Ragged, Ragged]]:
    """Batches of pre-tokens with their pieces. A character without a token is a negative symbol.

    A model without an unknown token drops such a character and merges across the gap, so there
    each batch comes a second time, without them.
    """
    drops = vocabulary.unknown_id is None and not vocabulary.byte_fallback
    if not batches:
        return
    segment = vocabulary.segmenter()
    for batch in batches:
        yield batch, (pieces := segment(batch))
        if drops and len(rows := np.flatnonzero(pieces.any(pieces.values < 0))):
            spelled = pieces.take(rows).rows()
            left = [b"".join(vocabulary.texts[p] or b"" for p in row if p >= 0) for row in spelled]
            yield batch.take(rows), segment(Ragged.of_bytes(left))


def tokens_used(vocabulary: Vocabulary, batches: Sequence[Ragged]) -> np.ndarray:
    """A mask of the tokens in the encoding of batches of pre-tokens."""
    used = np.zeros(len(vocabulary), dtype=bool)
    looked_up: dict[bytes | None, int] = {}
    if batches and vocabulary.looks_up_words:
        looked_up = {text: index for index, text in enumerate(vocabulary.texts)}
    for batch, pieces in segmentations(vocabulary, batches):
        used[pieces.values[pieces.values >= 0]] = True
        if looked_up:
            split = batch.take(np.flatnonzero(pieces.lengths > 1)).byte_rows()
            used[[looked_up[text] for text in split if text in looked_up]] = True
    return used


class Guard:
    """Tells whether a new token would change guarded text.

    No new merge ever fires in that text, so its pairs of neighbouring tokens are found only once.
    """

    def __init__(self, vocabulary: Vocabulary, pre_tokens: Sequence[Ragged] = ()) -> None:
        self._vocabulary, self._pre_tokens = vocabulary, pre_tokens

    @cached_property
    def _encoded(self) -> tuple[np.ndarray, frozenset[int]]:
        pairs, symbols = [np.zeros(0, dtype=np.int64)], set[int]()
        for _, pieces in segmentations(self._vocabulary, self._pre_tokens):
            values = pieces.values.astype(np.int64)
            follows = np.ones(len(values) + 1, dtype=bool)
            follows[pieces.offsets] = False
            pairs.append(np.unique((values[:-1] << 32 | values[1:])[follows[1:-1]]))
            symbols.update(np.unique(values).tolist())
        return np.unique(np.concatenate(pairs)), frozenset(symbols)

    def has_pair(self, left: int, right: int) -> bool:
        pairs, symbols = self._encoded
        if left not in symbols or right not in symbols:
            return False
        key = left << 32 | right
        at = pairs.searchsorted(key)
        return bool(at < len(pairs) and pairs[at] == key)

    def has_symbol(self, symbol: int) -> bool:
        return symbol in self._encoded[1]

    def holding(self, texts: Sequence[bytes]) -> np.ndarray:
        """For each text, whether it stands anywhere in a guarded word."""
        found = np.zeros(len(texts), dtype=bool)
        if self._pre_tokens:
            lattice = Lattice(texts)
            for batch in self._pre_tokens:
                found |= lattice.occurring(batch, len(texts))
        return found
