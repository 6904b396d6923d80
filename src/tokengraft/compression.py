"""How many tokens a text takes, and how that changes."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from tokengraft.engine import FrontEnd
from tokengraft.lattice import ABSENT, Lattice
from tokengraft.merge_graph import MergeGraph
from tokengraft.ragged import Ragged
from tokengraft.results import Curve, Sample, ScriptChange, TextChange
from tokengraft.scripts import main_script, token_scripts
from tokengraft.vocabulary import Vocabulary

Encodings = Sequence[list[int]]
_CURVE_POINTS = 24
_SAMPLE_CHARACTERS = 110


def text_change(name: str, lines: Sequence[str], before: Encodings, after: Encodings) -> TextChange:
    words = sum(len(line.split()) for line in lines)
    characters = sum(map(len, lines))
    old, new = sum(map(len, before)), sum(map(len, after))
    changed = sum(a != b for a, b in zip(before, after, strict=True))
    return TextChange(
        name,
        len(lines),
        words,
        characters,
        old,
        new,
        round(old / words, 4),
        round(new / words, 4),
        round(old / characters, 4),
        round(new / characters, 4),
        round(100 * (new / max(old, 1) - 1), 2),
        changed,
        round(changed / len(lines), 4),
    )


def sample_line(lines: Sequence[str]) -> str:
    """A line short enough to show."""
    line = min(lines[:50], key=lambda line: abs(len(line) - _SAMPLE_CHARACTERS))
    return line[: 2 * _SAMPLE_CHARACTERS]


def sample(name: str, *encoded: tuple[Vocabulary, list[int]]) -> Sample:
    before, after = ([vocabulary.display(i) for i in ids] for vocabulary, ids in encoded)
    return Sample(name, before, after)


def script_changes(
    host: Vocabulary, adapted: Vocabulary, changed: Sequence[int]
) -> list[ScriptChange]:
    """Tokens per script, for those that changed first."""
    sets = Counter(s for s, t in zip(host.scripts, host.spellings, strict=True) if t is not None)
    before: Counter[str] = Counter()
    for scripts, count in sets.items():
        before[main_script(scripts)] += count
    removed = Counter(main_script(host.scripts[i]) for i in changed)
    added = Counter(main_script(token_scripts(adapted.texts[i])) for i in changed)
    rows = [
        ScriptChange(s, before[s], removed[s], added[s], before[s] - removed[s] + added[s])
        for s in sorted(before.keys() | added.keys())
    ]
    return sorted(rows, key=lambda row: (-row.added, -row.removed, -row.before))


def budget_curve(
    name: str, lines: Sequence[str], encodings: Encodings, graph: MergeGraph, grafted: Sequence[int]
) -> Curve:
    """What the text would take with only the first of the grafted tokens."""
    budgets = np.unique(np.linspace(0, 1, _CURVE_POINTS + 1) ** 2 * len(grafted) // 1).astype(int)
    vocabulary, tokens = graph.vocabulary, sum(map(len, encodings))
    if vocabulary.kind == "BPE":
        # Appended merges only glue, so without one each of its uses is one token more.
        ids = np.fromiter(chain.from_iterable(encodings), dtype=np.int64)
        uses = graph.firings(np.bincount(ids, minlength=len(vocabulary)))[grafted]
        # Without its token, a character would fall back to bytes.
        in_bytes = [
            len(vocabulary.texts[t] or b"") - 1 if vocabulary.byte_fallback else 0 for t in grafted
        ]
        saved = uses * np.where(graph.ranks[grafted] >= 0, 1, in_bytes)
        extra = np.append(np.cumsum(saved[::-1])[::-1], 0)[budgets]
    else:
        lattice, texts = Lattice.of(vocabulary), pre_tokens_of(vocabulary, lines)
        counts = []
        for budget in budgets.tolist():
            scores = vocabulary.scores.copy()
            scores[grafted[budget:]] = ABSENT
            counts.append(len(lattice.split(texts, scores).values))
        extra = np.array(counts) - counts[-1]
    words = sum(len(line.split()) for line in lines)
    return Curve(name, budgets.tolist(), ((tokens + extra) / words).round(4).tolist())


def pre_tokens_of(vocabulary: Vocabulary, lines: Sequence[str]) -> Ragged:
    split = FrontEnd(vocabulary.settings).pre_tokens
    return Ragged.of_bytes([piece for line in lines for piece in split(line)])


def fewest_pieces(vocabulary: Vocabulary, lattice: Lattice, lines: Sequence[str]) -> int:
    """The least number of tokens that can spell these lines, within the host's pre-tokens."""
    texts = pre_tokens_of(vocabulary, lines)
    pieces = lattice.split(texts, np.full(len(vocabulary), -1.0))
    sizes = np.array([len(text or b"") for text in vocabulary.texts] + [0])
    unknown_bytes = len(texts.values) - int(sizes[pieces.values].sum())
    known = int((pieces.values >= 0).sum())
    if vocabulary.byte_fallback:
        return known + unknown_bytes
    return known + int(pieces.any(pieces.values < 0).sum())
