"""What a text would take with only the first of the grafted tokens."""

from collections.abc import Sequence
from functools import singledispatch
from itertools import chain

import numpy as np

from tokengraft.measure.compression import Encodings
from tokengraft.results import Curve
from tokengraft.vocab import ABSENT, Bpe, Vocabulary

_POINTS = 24


def budget_curve(
    name: str, lines: Sequence[str], ids: Encodings, adapted: Vocabulary, grafted: Sequence[int]
) -> Curve:
    budgets = np.unique(np.linspace(0, 1, _POINTS + 1) ** 2 * len(grafted) // 1).astype(int)
    tokens = sum(map(len, ids)) + _extra_tokens(adapted, lines, ids, grafted, budgets)
    words = sum(len(line.split()) for line in lines)
    return Curve(name, budgets.tolist(), (tokens / words).round(4).tolist())


@singledispatch
def _extra_tokens(
    adapted: Vocabulary,
    lines: Sequence[str],
    ids: Encodings,
    grafted: Sequence[int],
    budgets: np.ndarray,
) -> np.ndarray:
    lattice, texts, counts = adapted.lattice(), adapted.pipeline.pre_token_rows(lines), []
    for budget in budgets.tolist():
        scores = adapted.scores.copy()
        scores[grafted[budget:]] = ABSENT
        counts.append(len(lattice.split(texts, scores).values))
    return np.array([count - counts[-1] for count in counts])


@_extra_tokens.register
def _(
    adapted: Bpe, lines: Sequence[str], ids: Encodings, grafted: Sequence[int], budgets: np.ndarray
) -> np.ndarray:
    """Appended merges only glue, so without one each of its uses is one token more."""
    final = np.bincount(np.fromiter(chain.from_iterable(ids), np.int64), minlength=len(adapted))
    saved = np.ones(len(grafted))
    for at in np.flatnonzero(adapted.graph.ranks[grafted] < 0):  # a character falls back to bytes
        saved[at] = len(adapted.texts[grafted[at]] or b"") - 1
    saved[adapted.graph.ranks[grafted] < 0] *= adapted.byte_fallback
    saved *= adapted.graph.firings(final)[grafted]
    extra: np.ndarray = np.append(np.cumsum(saved[::-1])[::-1], 0)[budgets]
    return extra
