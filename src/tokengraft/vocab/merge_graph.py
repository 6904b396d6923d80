"""Each token's derivation: the one tree of merges that builds it from its own spelling.

The compiled encoder finds the derivations, as arrays. Questions of structure go to networkx, on
the part of the vocabulary that they touch, since a graph of all of it takes seconds to build.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import networkx as nx

# A heap entry is `price * _IDS + token`: plain numbers compare several times quicker than pairs.
_IDS = 1 << 23
_NO_ATTRIBUTES: dict[str, Any] = {}


@contextmanager
def part_graph(tokens: np.ndarray, parts: np.ndarray) -> Iterator["nx.DiGraph[int]"]:
    """These tokens, with an edge to each from those of its two `parts` that are among them."""
    import networkx as nx

    class Bare(nx.DiGraph):  # type: ignore[type-arg]
        """Without a dictionary of its own on every node and edge."""

        node_attr_dict_factory = edge_attr_dict_factory = staticmethod(lambda: _NO_ATTRIBUTES)

    rows, sides = np.nonzero(np.isin(parts, tokens))
    graph = Bare()
    graph.add_nodes_from(tokens.tolist())
    graph.add_edges_from(zip(parts[rows, sides].tolist(), tokens[rows].tolist(), strict=True))
    try:
        yield graph
    finally:
        graph.clear()  # its views refer to it, so it would wait for the garbage collector


@dataclass(frozen=True, eq=False)
class MergeGraph:
    """Which tokens the merges build from their own text, and from which two parts.

    A path through the merge list is not enough: after `a b`, `b c`, `a bc`, the token `abc` has
    a path and is never built.
    """

    built: np.ndarray  # for each id, whether encoding its text gives that one token
    ranks: np.ndarray  # of the merge that completes each token, or -1
    parts: np.ndarray  # that merge's left and right, or -1

    @classmethod
    def unmerged(cls, built: np.ndarray) -> "MergeGraph":
        none = np.full((len(built), 2), -1, dtype=np.int32)
        return cls(built, none[:, 0].copy(), none)

    def firings(self, final: np.ndarray) -> np.ndarray:
        """How often each token is built, given how often each stands in the finished encoding."""
        total, wave = final.astype(float), final.astype(float)
        while len(merged := np.flatnonzero((wave > 0) & (self.ranks >= 0))):
            wave = np.bincount(self.parts[merged].ravel(), np.repeat(wave[merged], 2), len(total))
            total += wave
        return total

    def with_parts(self, tokens: np.ndarray) -> np.ndarray:
        """A mask of tokens, extended to their parts, the parts of those, and so on."""
        closed, frontier = tokens.copy(), np.flatnonzero(tokens)
        while len(frontier):
            parts = np.unique(self.parts[frontier])
            frontier = parts[(parts >= 0) & ~closed[parts]]
            closed[frontier] = True
        return closed

    def build_order(self, tokens: Iterable[int]) -> list[int]:
        """These tokens and all that they are built from, each after its own parts."""
        import networkx as nx

        wanted = np.zeros_like(self.built)
        wanted[list(tokens)] = True
        needed = np.flatnonzero(self.with_parts(wanted))
        with part_graph(needed, self.parts[needed]) as graph:
            return list(nx.lexicographical_topological_sort(graph))

    def falls_with(self, token: int, among: Iterable[int]) -> list[int]:
        """The tokens whose derivations use this one. `among` holds at least all of those."""
        import networkx as nx

        tokens = np.array([token, *among])
        with part_graph(tokens, self.parts[tokens]) as graph:
            return sorted(nx.descendants(graph, token))

    def peel(
        self, spare: np.ndarray, price: Callable[[int], int], take: Callable[[int], bool]
    ) -> Iterator[int]:
        """Remove the cheapest leaf of the `spare` tokens that `take` accepts, again and again.

        A leaf is a token that is a part of no remaining token. Its parts may become leaves in turn.
        A price may rise as others are taken, but not fall.
        """
        tokens = np.flatnonzero(~self.with_parts(~spare))
        with part_graph(tokens, self.parts[tokens]) as graph:
            leaves = [price(token) * _IDS + token for token, users in graph.out_degree if not users]
            heapq.heapify(leaves)
            while leaves:
                stale, leaf = divmod(heapq.heappop(leaves), _IDS)
                if (current := price(leaf)) > stale:
                    heapq.heappush(leaves, current * _IDS + leaf)
                    continue
                if not take(leaf):
                    continue
                parts = list(graph.predecessors(leaf))
                graph.remove_node(leaf)
                yield leaf
                for part in parts:
                    if next(graph.successors(part), None) is None:
                        heapq.heappush(leaves, price(part) * _IDS + part)
