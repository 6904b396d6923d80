"""Learning merges over text as a vocabulary already segments it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokengraft.bpe import BpeEncoder
from tokengraft.cores import available_cores
from tokengraft.donor.pair_counts import PairCounts
from tokengraft.progress import Advance, ignore_progress
from tokengraft.ragged import Ragged, offsets_of
from tokengraft.vocabulary import Vocabulary
from tokengraft.word_counts import arrow_rows, ragged_rows, sum_by_row

Weighted = tuple[Ragged, np.ndarray]
Admits = Callable[[int, int, bytes], bool]  # a pair's ids, and the text that it would make
_STEP = 500
_BATCH_ROWS = 50_000


class Learned(NamedTuple):
    text: bytes
    uses: int  # when it was merged; later merges take some of them


class MergeableRuns:
    """Cuts encoded text at the tokens that can be part of no new token."""

    def __init__(self, vocabulary: Vocabulary, fits: Callable[[bytes], bool]) -> None:
        self._vocabulary, self._fits = vocabulary, fits
        self._seen = np.zeros(len(vocabulary) + 1, dtype=bool)
        self._mergeable = np.zeros(len(vocabulary) + 1, dtype=bool)  # the last stands for -1
        self._seen[[*vocabulary.special_ids, -1]] = True

    def __call__(self, pieces: Ragged, weights: np.ndarray) -> Weighted:
        """The runs of two or more mergeable tokens, each with the weight of its row."""
        values = np.maximum(pieces.values, -1)
        for token in np.unique(values[~self._seen[values]]).tolist():
            self._mergeable[token] = self._fits(self._vocabulary.texts[token] or b"")
            self._seen[token] = True
        mergeable = self._mergeable[values]
        joined = np.zeros(len(values) + 1, dtype=bool)  # to the token before
        joined[1:-1] = mergeable[1:] & mergeable[:-1]
        joined[pieces.offsets] = False
        starts = np.flatnonzero(~joined[:-1] & joined[1:])
        ends = np.flatnonzero(joined[:-1] & ~joined[1:]) + 1
        rows = np.searchsorted(pieces.offsets, starts, side="right") - 1
        return Ragged(values[joined[:-1] | joined[1:]], offsets_of(ends - starts)), weights[rows]


def distinct_rows(batches: Sequence[Weighted]) -> Weighted:
    """Equal rows as one, with their weights added."""
    kind = batches[0][0].values.dtype
    as_bytes = [Ragged(r.values.view(np.uint8), r.offsets * kind.itemsize) for r, _ in batches]
    rows, weights = sum_by_row(
        pa.concat_arrays([arrow_rows(batch) for batch in as_bytes]),
        np.concatenate([weights for _, weights in batches]),
    )
    distinct = ragged_rows(rows)
    return Ragged(distinct.values.view(kind), distinct.offsets // kind.itemsize), weights


def distinct_batches(batches: Sequence[Weighted]) -> list[Weighted]:
    """The distinct rows in batches again, which bounds the memory of the work on each."""
    rows, weights = distinct_rows(batches)
    edges = range(0, len(rows), _BATCH_ROWS)
    return [(rows.part(at, at + _BATCH_ROWS), weights[at : at + _BATCH_ROWS]) for at in edges]


def segmented_words(
    vocabulary: Vocabulary, pre_tokens: Sequence[Weighted], fits: Callable[[bytes], bool]
) -> Weighted:
    encoder, runs = BpeEncoder(vocabulary), MergeableRuns(vocabulary, fits)
    with ThreadPoolExecutor(available_cores()) as pool:
        encoded = pool.map(encoder.encode, [texts for texts, _ in pre_tokens])
        batches = [
            runs(pieces, weights) for pieces, (_, weights) in zip(encoded, pre_tokens, strict=True)
        ]
    return distinct_rows(batches or [(Ragged.of_ids([]), np.zeros(0, dtype=np.int64))])


def learn_merges(
    vocabulary: Vocabulary,
    words: Weighted,
    slots: int,
    admits: Admits,
    advance: Advance = ignore_progress,
) -> Iterator[Learned]:
    """Each next merge, until the new spellings fill `slots`."""
    if slots <= 0:
        return
    texts = list(vocabulary.texts)
    pairs = PairCounts(*words, symbols=2 * len(vocabulary) + slots)
    spelling, ids, reserved = vocabulary.alphabet.spelling, vocabulary.ids, vocabulary.reserved
    filled = 0
    for left, right, count in pairs:
        text = (texts[left] or b"") + (texts[right] or b"")
        existing = ids.get(spelling(text))
        if existing in reserved or not admits(left, right, text):
            continue
        pairs.merge(len(texts))
        texts.append(text)
        yield Learned(text, count)
        filled += existing is None  # a token that the host holds but never built is free
        if filled == slots:
            return
        if len(texts) % _STEP == 0:
            advance(_STEP)
