"""Each token's derivation: the one tree of merges that builds it from its own spelling."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tokengraft.bpe import BpeEncoder
from tokengraft.ragged import Ragged
from tokengraft.vocabulary import Vocabulary

if TYPE_CHECKING:
    import networkx as nx


class MergeGraph:
    """Derivations as arrays for loops over all tokens, and on networkx for structure.

    A path through the merge list is not enough: after `a b`, `b c`, `a bc`, the token `abc` has
    a path and is never built. Unigram and WordPiece tokens stand alone.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        size = len(vocabulary)
        self.built = np.array([bool(text) for text in vocabulary.texts], dtype=bool)
        self.ranks = np.full(size, -1, dtype=np.int32)  # of the merge that completes each token
        self.parts = np.full((size, 2), -1, dtype=np.int32)
        if vocabulary.kind != "BPE":
            return
        texts = Ragged.of_bytes([text or b"" for text in vocabulary.texts])
        pieces, last_ranks = BpeEncoder(vocabulary).encode_with_last_ranks(texts)
        single = np.flatnonzero(pieces.lengths == 1)
        self.built[:] = False
        self.built[single] = pieces.values[pieces.offsets[single]] == single
        merged = self.built & (last_ranks >= 0)
        self.ranks[merged] = last_ranks[merged]
        self.parts[merged] = vocabulary.merges[last_ranks[merged], :2]

    def unbuilt(self) -> list[int]:
        """The ordinary tokens that the merges do not make of their own text."""
        texts, reserved = self.vocabulary.texts, self.vocabulary.reserved
        return [t for t in np.flatnonzero(~self.built).tolist() if texts[t] and t not in reserved]

    def uses(self) -> np.ndarray:
        """How many times each token is a direct part of another."""
        return np.bincount(self.parts[self.parts >= 0], minlength=len(self.parts))

    def firings(self, final: np.ndarray) -> np.ndarray:
        """How often each token is built, given how often each stands in the finished encoding."""
        total, wave = final.astype(float), final.astype(float)
        while len(merged := np.flatnonzero((wave > 0) & (self.ranks >= 0))):
            wave = np.bincount(self.parts[merged].ravel(), np.repeat(wave[merged], 2), len(total))
            total += wave
        return total

    def with_parts(self, tokens: np.ndarray) -> np.ndarray:
        """A mask of tokens, widened to all that they stand on."""
        closed, frontier = tokens.copy(), np.flatnonzero(tokens)
        while len(frontier):
            parts = np.unique(self.parts[frontier])
            frontier = parts[(parts >= 0) & ~closed[parts]]
            closed[frontier] = True
        return closed

    def digraph(self, tokens: Iterable[int] | None = None) -> "nx.DiGraph[int]":
        """Edges from each part to the token it builds, for these tokens' derivations or all."""
        import networkx as nx

        wanted = self.built
        if tokens is not None:
            wanted = np.zeros_like(self.built)
            wanted[list(tokens)] = True
            wanted = self.with_parts(wanted)
        nodes = np.flatnonzero(wanted)
        graph: nx.DiGraph[int] = nx.DiGraph()
        graph.add_nodes_from(nodes.tolist())
        for token, parts in zip(nodes.tolist(), self.parts[nodes].tolist(), strict=True):
            graph.add_edges_from((part, token) for part in parts if part >= 0)
        return graph

    def build_order(self, tokens: Iterable[int]) -> list[int]:
        """These tokens and all that they stand on, each after its own parts."""
        import networkx as nx

        return list(nx.lexicographical_topological_sort(self.digraph(tokens)))

    def falls_with(self, token: int) -> list[int]:
        """The tokens whose derivations use this one."""
        import networkx as nx

        core = (self.vocabulary.texts[token] or b"").strip()
        holders = (i for i, text in enumerate(self.vocabulary.texts) if text and core in text)
        return sorted(nx.descendants(self.digraph([token, *holders]), token))
