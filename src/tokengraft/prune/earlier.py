"""Tokens of an earlier graft. They rank last because they came last, not because they are rare."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from tokengraft.unicode.scripts import main_script
from tokengraft.vocab import Vocabulary

_LEAST_RUN = 64


def earlier_grafts(host: Vocabulary, recorded: Sequence[int]) -> list[int]:
    """Those on record, and any long runs of one script that end the merges; by rank."""
    graph, found = host.graph, set(recorded)
    merged = np.flatnonzero(graph.ranks >= 0)
    backwards = merged[np.argsort(-graph.ranks[merged])].tolist()
    lettered = (token for token in backwards if host.scripts[token])
    for script, tokens in groupby(lettered, key=lambda token: main_script(host.scripts[token])):
        if script == "Latin" or len(run := list(tokens)) < _LEAST_RUN:
            break
        found.update(run)
    return sorted(found, key=lambda token: (graph.ranks[token], token))
