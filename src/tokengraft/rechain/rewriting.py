"""The one place where a BPE's merge graph grows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tokengraft.rechain.candidates import Candidate, Graft, Join, Outcome
from tokengraft.vocab import Vocabulary


def rewritten(vocabulary: Vocabulary, joins: Sequence[Join]) -> Graft:
    """Append these tokens and their merges, in order.

    A join names only tokens of the vocabulary and of earlier joins. So no merge ranks before one
    that it needs, and the first n new tokens work without the later ones, for any n.
    """
    size = len(vocabulary)
    ids = list(range(size + len(joins)))  # from the id that a join goes by to its real id
    entries: list[Candidate] = []
    merges, revived = [], []
    for token, (entry, left, right, existing) in enumerate(joins, size):
        if existing is None:
            ids[token] = size + len(entries)
            entries.append(entry)
        else:
            ids[token] = existing
            revived.append(existing)
        if left >= 0:
            merges.append((ids[left], ids[right], ids[token]))
    if revived:
        # Merges that name a revived token never fired. Now they could, ahead of their turn.
        dormant = np.isin(vocabulary.merges, revived).any(axis=1)
        vocabulary = replace(vocabulary, merges=vocabulary.merges[~dormant])
    extended = vocabulary.extended([entry.text for entry in entries], merges)
    outcomes = dict.fromkeys((join.entry.text for join in joins), Outcome.GRAFTED)
    return Graft(extended, entries, outcomes, len(merges), revived)
