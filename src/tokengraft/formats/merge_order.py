"""Merge order for the runtimes that have no merge list, and join any two pieces into a token.

Two finished pieces that spell a built token are always its derivation. So with each token ranked
by that merge, such a runtime agrees with `tokenizers`, unless it can join a token that is unbuilt.
"""

import numpy as np

from tokengraft.arrays import Ragged
from tokengraft.formats.implied_pipelines import InexactError
from tokengraft.vocab import Vocabulary


def in_merge_order(vocabulary: Vocabulary) -> list[int]:
    """The built tokens: single characters or bytes by id, then the merged ones by rank."""
    built = np.flatnonzero(vocabulary.graph.built)
    order: list[int] = built[np.argsort(vocabulary.graph.ranks[built], kind="stable")].tolist()
    return order


def refuse_joinable(vocabulary: Vocabulary) -> None:
    tokens = vocabulary.unbuilt()
    texts = Ragged.of_bytes([vocabulary.texts[token] or b"" for token in tokens])
    joinable = np.flatnonzero(vocabulary.segmenter()(texts).lengths == 2)
    if len(joinable):
        raise InexactError(
            f"that runtime would build {len(joinable):,} tokens that its merges do not, such as "
            f"'{vocabulary.display(tokens[joinable[0]])}'. `tokengraft repair` makes the two agree"
        )
