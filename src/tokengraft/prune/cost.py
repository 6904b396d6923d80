"""What the loss of each token would cost, estimated from the host alone."""

import numpy as np

from tokengraft.merge_graph import MergeGraph

_ZIPF_EXPONENT = 1.3  # how fast the counts of merges fall with their rank
_UNSEEN_USES = 1.5  # a character also stands in pairs too rare to have become tokens


def loss_costs(graph: MergeGraph) -> np.ndarray:
    """Extra tokens per unit of text without each token, once all that stand on it are gone.

    A merge saves one token each time it fires, and its rank tells how often that was. A character
    that falls back to bytes costs a token for each further byte. Its id tells little, since
    characters are listed apart from merges, so its uses are summed from the merges it is part of.
    """
    vocabulary = graph.vocabulary
    if vocabulary.kind == "Unigram":
        costs: np.ndarray = np.exp(vocabulary.scores)
        return costs
    if vocabulary.kind == "WordPiece":
        return _zipf(np.arange(len(vocabulary)))
    merged = np.flatnonzero(graph.ranks >= 0)
    # Tokens that only look-up reaches have no rank; their neighbours by id stand in.
    costs = _zipf(np.arange(len(vocabulary)))
    costs[merged] = _zipf(np.argsort(np.argsort(graph.ranks[merged])))
    if not vocabulary.model.get("ignore_merges"):
        costs[~graph.built] = 0.0
    characters = np.flatnonzero(graph.built & (graph.ranks < 0))
    if len(merged) and len(characters) > 2:
        each_use = np.repeat(costs[merged], 2)
        uses = np.bincount(graph.parts[merged].ravel(), each_use, len(costs))[characters]
        place = np.linspace(1, 0, len(characters))
        if np.corrcoef(np.argsort(np.argsort(uses, kind="stable")), place)[0, 1] > 0.3:
            # SentencePiece lists characters by frequency, which smooths the estimate.
            uses = np.sort(uses)[::-1] + costs[merged].min() * place**2
        extra_bytes = np.array([len(vocabulary.texts[c] or b"") - 1 for c in characters.tolist()])
        costs[characters] = _UNSEEN_USES * uses * extra_bytes
    return costs


def _zipf(ranks: np.ndarray) -> np.ndarray:
    frequencies: np.ndarray = (ranks + 100.0) ** -_ZIPF_EXPONENT
    return frequencies
