"""BPE: tokens are built by merges, in the order of their ranks."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tokengraft.arrays import Ragged
from tokengraft.vocab.bpe_encoder import BpeEncoder
from tokengraft.vocab.merge_graph import MergeGraph
from tokengraft.vocab.vocabulary import Vocabulary, zipf

_UNSEEN_USES = 1.5  # a character also stands in pairs too rare to have become tokens


class Bpe(Vocabulary):
    kind = "BPE"

    def encoder(self) -> BpeEncoder:
        return BpeEncoder(self.alphabet, self.ids, self.merges)

    def segmenter(self) -> Callable[[Ragged], Ragged]:
        return self.encoder().encode

    @cached_property
    def graph(self) -> MergeGraph:
        texts = Ragged.of_bytes([text or b"" for text in self.texts])
        pieces, last_ranks = self.encoder().encode_with_last_ranks(texts)
        single = np.flatnonzero(pieces.lengths == 1)
        graph = MergeGraph.unmerged(np.zeros(len(self), dtype=bool))
        graph.built[single] = pieces.values[pieces.offsets[single]] == single
        merged = graph.built & (last_ranks >= 0)
        graph.ranks[merged] = last_ranks[merged]
        graph.parts[merged] = self.merges[last_ranks[merged], :2]
        return graph

    @property
    def is_plain_bpe(self) -> bool:
        return not self.alphabet.marks_words

    @property
    def is_adaptable(self) -> bool:
        return self.is_plain_bpe

    def fallbacks(self) -> Ragged:
        merged, looked_up = np.flatnonzero(self.graph.ranks >= 0), self.unbuilt()
        parts = Ragged(self.graph.parts[merged].ravel(), 2 * np.arange(len(merged) + 1))
        others = self.segmenter()(
            Ragged.of_bytes([self.texts[t] or b"" for t in looked_up] + [b""])
        )
        rows = np.full(len(self), len(merged) + len(looked_up))
        rows[[*merged.tolist(), *looked_up]] = np.arange(len(merged) + len(looked_up))
        return Ragged.concatenate([parts, others]).take(rows)

    def by_frequency(self) -> np.ndarray:
        return np.argsort(np.where(self.graph.built, self.graph.ranks, np.inf), kind="stable")

    def indispensable(self) -> list[int]:
        return []  # pruning takes only leaves, so a survivor's parts stay anyway

    def loss_costs(self) -> np.ndarray:
        """A merge saves one token each time it fires, and its rank tells how often that was.

        A character that falls back to bytes costs a token for each further byte. Its id tells
        little, since characters are listed apart from merges, so its uses are summed from the
        merges that it is part of.
        """
        graph = self.graph
        merged = np.flatnonzero(graph.ranks >= 0)
        # Tokens that only look-up reaches have no rank; their neighbours by id stand in.
        costs = zipf(np.arange(len(self)))
        costs[merged] = zipf(np.argsort(np.argsort(graph.ranks[merged])))
        if not self.looks_up_words:
            costs[~graph.built] = 0.0
        characters = np.flatnonzero(graph.built & (graph.ranks < 0))
        if len(merged) and len(characters) > 2:
            each_use = np.repeat(costs[merged], 2)
            uses = np.bincount(graph.parts[merged].ravel(), each_use, len(costs))[characters]
            place = np.linspace(1, 0, len(characters))
            if np.corrcoef(np.argsort(np.argsort(uses, kind="stable")), place)[0, 1] > 0.3:
                # SentencePiece lists characters by frequency, which smooths the estimate.
                uses = np.sort(uses)[::-1] + costs[merged].min() * place**2
            extra_bytes = np.array([len(self.texts[c] or b"") - 1 for c in characters.tolist()])
            costs[characters] = _UNSEEN_USES * uses * extra_bytes
        return costs
