"""The one place where a BPE's merge graph grows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tokengraft.rechain.graft import Candidate, Graft, Join, Outcome
from tokengraft.vocab import Vocabulary, parts_first


def rewritten(vocabulary: Vocabulary, joins: Sequence[Join]) -> Graft:
    """Append these tokens and merges: each after its parts, and otherwise in the donor's order.

    So every head of the new tokens stands by itself, and no merge ranks before one that it needs.
    """
    size = len(vocabulary)
    parts = np.array([join[1:3] for join in joins], dtype=int).reshape(-1, 2)
    ids, entries, merges, revived = list(range(size + len(joins))), list[Candidate](), [], []
    for token in parts_first(np.arange(size, len(ids)), parts):
        entry, left, right, existing = joins[token - size]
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
