"""How two tokenizers are related."""

import numpy as np

from tokengraft.results import Lineage
from tokengraft.vocab import Vocabulary

_SAMPLED_PAIRS = 500_000


def _ids_by_meaning(vocabulary: Vocabulary) -> dict[bytes | str, int]:
    """By text, so that tokenizers of different kinds can share a token."""
    return {
        (None if index in vocabulary.special_ids else vocabulary.texts[index]) or spelling: index
        for spelling, index in vocabulary.all_ids.items()
    }


def lineage(first: Vocabulary, second: Vocabulary, name: str) -> Lineage:
    """Agreement is the share of pairs of shared tokens that both merge in the same order."""
    ours, theirs = _ids_by_meaning(first), _ids_by_meaning(second)
    shared = np.array([(i, theirs[t]) for t, i in ours.items() if t in theirs], dtype=int).reshape(
        -1, 2
    )
    ranks = np.stack([first.graph.ranks[shared[:, 0]], second.graph.ranks[shared[:, 1]]], axis=1)
    ranks = ranks[(ranks >= 0).all(axis=1)]
    agreement = None
    if len(ranks) > 1:
        one, other = np.random.default_rng(0).integers(len(ranks), size=(2, _SAMPLED_PAIRS))
        order = np.sign(ranks[one] - ranks[other])[one != other]
        agreement = round(float(np.mean(order[:, 0] == order[:, 1])), 4)
    same_id = int((shared[:, 0] == shared[:, 1]).sum())
    return Lineage(name, len(second.all_ids), len(shared), same_id, agreement)
