"""Grafting for Unigram and WordPiece, which have no merges: pieces go in as they are."""

from collections.abc import Callable, Sequence

import numpy as np

from tokengraft.rechain.candidates import Candidate, Graft, Outcome
from tokengraft.vocab import ABSENT, Guard, Vocabulary


def add_pieces(
    vocabulary: Vocabulary,
    candidates: Sequence[Candidate],
    slots: int,
    owns: Callable[[bytes], bool],
    guard: Guard,
) -> Graft:
    if not candidates:
        return Graft(vocabulary)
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
        scores = vocabulary.fitted_scores([c.text for c in chosen], [c.score for c in chosen])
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
