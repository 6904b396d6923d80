"""Training for Unigram and WordPiece hosts: start with too many pieces, and drop the idlest.

Each round segments the corpus with the host's own algorithm, the host's pieces held fixed, and
re-estimates the new pieces' scores from their counts (Viterbi EM).
"""

from collections.abc import Sequence

import numpy as np

from tokengraft.arrays import Ragged, Weighted
from tokengraft.progress import Advance
from tokengraft.rechain import Candidate
from tokengraft.vocab import ABSENT, Vocabulary

_KEPT_PER_ROUND = 0.8
_SPARES = 1.03  # for pieces that the re-chainer finds no safe score for


def select_pieces(
    vocabulary: Vocabulary,
    seeds: Sequence[Candidate],
    words: Weighted,
    slots: int,
    advance: Advance,
) -> list[Candidate]:
    """The seeds that save the most tokens, best first, with their gains in units of weight."""
    if not seeds:
        return []
    size, (texts, weights) = len(vocabulary), words
    seed_texts = [seed.text for seed in seeds]
    lattice, own = vocabulary.lattice(seed_texts), Ragged.of_bytes(seed_texts)
    scores = np.concatenate([vocabulary.scores, np.full(len(seeds), ABSENT)])

    def usage() -> np.ndarray:
        pieces = lattice.split(texts, scores)
        each = np.repeat(weights, pieces.lengths)
        return np.bincount(pieces.values + 1, each, len(scores) + 1)[1:]

    # The host saw this language as a small part of its text, so its scores lie lower by an offset.
    before = usage()[:size]
    used = before > 0
    total = max(before.sum(), 1.0)
    gaps = vocabulary.scores[used] - np.log(before[used] / total)
    offset = np.average(gaps, weights=before[used]) if used.any() else 0.0
    floor = vocabulary.score_range()[0]

    counts = np.array([seed.gain for seed in seeds], dtype=float)
    active = np.arange(len(seeds))
    wanted = int(slots * _SPARES) + 1
    while True:
        scores[size:] = ABSENT
        scores[size + active] = np.clip(np.log(counts[active] / total) + offset, floor, -1e-3)
        counts = usage()[size:]
        gains = counts * np.maximum(lattice.split(own, scores, whole=False).lengths - 1, 1)
        done = len(active) <= wanted
        active = active[np.argsort(-gains[active], kind="stable")]
        active = active[counts[active] > 0]
        if done:
            return [Candidate(seed_texts[i], gains[i], score=scores[size + i]) for i in active]
        active = active[: max(wanted, int(len(active) * _KEPT_PER_ROUND))]
        advance(slots / 8)
