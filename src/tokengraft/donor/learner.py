"""Learning merges over text as a vocabulary already segments it."""

from collections.abc import Callable, Sequence

import numpy as np

from tokengraft.arrays import Ragged, Weighted, distinct_rows, in_parallel, offsets_of
from tokengraft.donor.pair_counts import PairCounts
from tokengraft.progress import Advance, ignore_progress
from tokengraft.rechain import Candidate, Join
from tokengraft.vocab import Vocabulary

Admits = Callable[[int, int, bytes], bool]  # a pair's ids, and the text that it would make
_STEP = 500
_STEERINGS = 100
_BATCH_ROWS = 50_000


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
        for token in np.flatnonzero(np.bincount(values[~self._seen[values]])).tolist():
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


def distinct_batches(batches: Sequence[Weighted]) -> list[Weighted]:
    """The distinct rows in batches again, which bounds the memory of the work on each."""
    rows, weights = distinct_rows(batches)
    parts = np.split(weights, range(_BATCH_ROWS, len(rows), _BATCH_ROWS))
    return list(zip(rows.batches(_BATCH_ROWS), parts, strict=True))


def segmented_words(
    vocabulary: Vocabulary, pre_tokens: Sequence[Weighted], fits: Callable[[bytes], bool]
) -> Weighted:
    encode, runs = vocabulary.segmenter(), MergeableRuns(vocabulary, fits)
    batches = in_parallel(lambda batch: runs(encode(batch[0]), batch[1]), pre_tokens)
    return distinct_rows(batches or [(Ragged.of_ids([]), np.zeros(0, dtype=np.int64))])


def token_count(vocabulary: Vocabulary, pre_tokens: Sequence[Weighted]) -> float:
    """A text's length in tokens. With byte fallback, a missing character costs its bytes."""
    segment, total = vocabulary.segmenter(), 0.0
    for texts, weights in pre_tokens:
        total += float(row_lengths(vocabulary, texts, segment(texts)) @ weights.astype(float))
    return total


def row_lengths(vocabulary: Vocabulary, texts: Ragged, pieces: Ragged) -> np.ndarray:
    """How many tokens each text takes, given its `pieces` from the vocabulary's segmenter."""
    if not vocabulary.byte_fallback:
        return pieces.lengths
    sizes = np.array([len(text or b"") for text in vocabulary.texts] + [0])
    known = np.maximum(pieces.values, -1)
    spelled = np.diff(offsets_of(sizes[known] - (known >= 0))[pieces.offsets])
    lengths: np.ndarray = texts.lengths - spelled
    return lengths


def learn_merges(
    vocabulary: Vocabulary,
    words: Weighted,
    slots: int,
    admits: Admits,
    advance: Advance = ignore_progress,
    total: int = 1,
    steer: Callable[[PairCounts], None] | None = None,
) -> list[Join]:
    """Merges in order, until their new spellings fill `slots`.

    A token's gain is its pair's count at the time of the merge, divided by `total`. `steer` is
    called at intervals, and may give the words other weights.
    """
    texts, joins = list(vocabulary.texts), list[Join]()
    spelling, ids, reserved = vocabulary.alphabet.spelling, vocabulary.all_ids, vocabulary.reserved
    pairs = PairCounts(*words, symbols=2 * len(vocabulary) + slots)
    interval = slots // _STEERINGS + 1
    if steer:
        steer(pairs)
    while slots > 0 and (best := next(pairs, None)):
        left, right, count = best
        text = (texts[left] or b"") + (texts[right] or b"")
        existing = ids.get(spelling(text))
        if existing in reserved or not admits(left, right, text):
            continue
        pairs.merge(len(texts))
        texts.append(text)
        joins.append(Join(Candidate(text, count / total), left, right, existing))
        slots -= existing is None  # a token that the host holds but never built is free
        if len(joins) % _STEP == 0:
            advance(_STEP)
        if steer and len(joins) % interval == 0:
            steer(pairs)
    return joins
