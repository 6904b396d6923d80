"""Grafting for Unigram and WordPiece, which have no merges: pieces go in as they are.

A Unigram piece needs a score that beats every other way to spell it, and that lets no path
through it beat a token that was live.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tokengraft.guard import Guard
from tokengraft.lattice import ABSENT, Lattice, path_scores
from tokengraft.ragged import Ragged
from tokengraft.rechain.graft import Candidate, Graft, Outcome
from tokengraft.vocabulary import Vocabulary

_SPREAD = 0.2
_MARGIN = 0.02  # well above what a runtime's 32-bit sums can lose


def add_pieces(
    vocabulary: Vocabulary,
    candidates: Sequence[Candidate],
    slots: int,
    owns: Callable[[bytes], bool],
    guard: Guard,
) -> Graft:
    unique = list({candidate.text: candidate for candidate in reversed(candidates)}.values())[::-1]
    guarded = guard.holding([candidate.text for candidate in unique]).tolist()
    outcomes: dict[bytes, Outcome] = {}
    waiting = []
    for candidate, in_guard in zip(unique, guarded, strict=True):
        if vocabulary.alphabet.spelling(candidate.text) in vocabulary.all_ids:
            outcomes[candidate.text] = Outcome.PRESENT
        elif not owns(candidate.text):
            outcomes[candidate.text] = Outcome.FOREIGN
        elif in_guard:
            outcomes[candidate.text] = Outcome.GUARDED
        else:
            waiting.append(candidate)
    while True:
        chosen = waiting[:slots]
        scores = (
            _scores(vocabulary, chosen) if vocabulary.kind == "Unigram" else np.zeros(len(chosen))
        )
        losers = {chosen[index].text for index in np.flatnonzero(scores == ABSENT)}
        if not losers:
            break
        outcomes |= dict.fromkeys(losers, Outcome.OUTSCORED)
        waiting = [candidate for candidate in waiting if candidate.text not in losers]
    outcomes |= {
        c.text: Outcome.GRAFTED if i < slots else Outcome.NO_ROOM for i, c in enumerate(waiting)
    }
    extended = vocabulary.extended([c.text for c in chosen], scores=scores.tolist())
    return Graft(extended, chosen, outcomes)


def score_range(vocabulary: Vocabulary) -> tuple[float, float]:
    """The lowest and the median score. Going lower would change what an unknown costs."""
    present = [token is not None for token in vocabulary.tokens]
    return float(vocabulary.scores[present].min()), float(np.median(vocabulary.scores[present]))


def _scores(vocabulary: Vocabulary, chosen: Sequence[Candidate]) -> np.ndarray:
    """Scores near the wished ones; `ABSENT` for a piece that can have none."""
    size = len(vocabulary)
    floor, usual = score_range(vocabulary)
    texts = [candidate.text for candidate in chosen]
    lattice = Lattice.of(vocabulary, texts)
    new_texts = Ragged.of_bytes(texts)
    scores = np.concatenate([vocabulary.scores, np.full(len(chosen), ABSENT)])
    live, live_texts = _live_tokens(vocabulary, lattice, scores)
    new = scores[size:]
    new[:] = [max(floor, usual if c.score is None else c.score) for c in chosen]
    # Equal scores would make paths tie, and runtimes break ties differently.
    new += np.random.default_rng(0).uniform(0, _SPREAD, len(new))
    ceilings = np.zeros(len(chosen))
    while True:
        rivals = path_scores(lattice.split(new_texts, scores, whole=False), scores)
        losing = (new > ABSENT) & (new < rivals + _MARGIN / 2)
        new[losing] = rivals[losing] + _MARGIN
        new[(new > ceilings) | (new < floor)] = ABSENT
        paths = lattice.split(live_texts, scores, whole=False)
        excess = path_scores(paths, scores) - scores[live] + _MARGIN
        beaten = np.flatnonzero((excess > _MARGIN / 2) & paths.any(paths.values >= size))
        if not len(beaten) and not losing.any():
            return np.where(new > ABSENT, np.maximum(new.astype(np.float32), floor), ABSENT)
        for path, surplus in zip(paths.take(beaten).rows(), excess[beaten].tolist(), strict=True):
            culprits = np.array([piece - size for piece in path if piece >= size])
            ceilings[culprits] = np.minimum(
                ceilings[culprits], new[culprits] - surplus / len(culprits)
            )
        np.minimum(new, ceilings, out=new)


def _live_tokens(
    vocabulary: Vocabulary, lattice: Lattice, scores: np.ndarray
) -> tuple[np.ndarray, Ragged]:
    """The tokens that win their own text now, and that a new piece stands in."""
    texts = Ragged.of_bytes([text or b"" for text in vocabulary.texts])
    rivals = path_scores(lattice.split(texts, scores, whole=False), scores)
    # With every new piece outscoring all, a path takes one wherever it can.
    eager = np.where(np.arange(len(scores)) < len(vocabulary), scores, 1e6)
    paths = lattice.split(texts, eager, whole=False)
    at_risk = (vocabulary.scores >= rivals) & paths.any(paths.values >= len(vocabulary))
    at_risk[list(vocabulary.reserved)] = False
    live = np.flatnonzero(at_risk)
    return live, texts.take(live)
