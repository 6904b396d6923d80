"""Merge order for the runtimes that have no merge list, and join any two pieces into a token.

Two finished pieces that spell a built token are always its derivation. So with each token ranked
by that merge, such a runtime agrees with `tokenizers`, unless it can join a token that is unbuilt.
"""

import numpy as np

from tokengraft.bpe import BpeEncoder
from tokengraft.formats.pipelines import InexactError
from tokengraft.merge_graph import MergeGraph
from tokengraft.ragged import Ragged


def by_priority(graph: MergeGraph) -> list[int]:
    """The built tokens: single characters or bytes by id, then the merged ones by rank."""
    built = np.flatnonzero(graph.built)
    order: list[int] = built[np.argsort(graph.ranks[built], kind="stable")].tolist()
    return order


def refuse_joinable(graph: MergeGraph) -> None:
    vocabulary, tokens = graph.vocabulary, graph.unbuilt()
    texts = Ragged.of_bytes([vocabulary.texts[token] or b"" for token in tokens])
    joinable = np.flatnonzero(BpeEncoder(vocabulary).encode(texts).lengths == 2)
    if len(joinable):
        raise InexactError(
            f"that runtime would build {len(joinable):,} tokens that its merges do not, such as "
            f"'{vocabulary.display(tokens[joinable[0]])}'. `tokengraft repair` makes the two agree"
        )
