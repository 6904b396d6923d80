"""Tokenizers side by side: what each makes of the same text, and how they are related."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tokengraft.measure.compression import (
    Encodings,
    failure_warnings,
    sample,
    sample_line,
    text_change,
)
from tokengraft.progress import Advance
from tokengraft.results import Comparison, Lineage, Sample, TextChange
from tokengraft.vocab import Engine, Vocabulary

_SAMPLES = 4
_SAMPLED_PAIRS = 500_000


@dataclass(frozen=True, eq=False)
class Compared:
    name: str
    vocabulary: Vocabulary
    engine: Engine
    was_shrunk: bool  # by `adapt`, which closed its ids up


def compare_tokenizers(
    tokenizers: Sequence[Compared], texts: Mapping[str, Sequence[str]], advance: Advance
) -> Comparison:
    """Each tokenizer against the first."""
    first, *others = tokenizers
    id_maps = [_id_map(first, other) for other in others]
    changes: list[list[TextChange]] = [[] for _ in others]
    for name, lines in texts.items():
        encodings = first.engine.encode(lines)
        for column, other, id_map in zip(changes, others, id_maps, strict=True):
            before = encodings if id_map is None else _mapped(encodings, id_map)
            column.append(text_change(name, lines, before, other.engine.encode(lines)))
        advance(1)
    return Comparison(
        tokenizers=[each.name for each in tokenizers],
        texts=changes,
        lineage=[lineage(first.vocabulary, other.vocabulary, other.name) for other in others],
        samples=_samples(tokenizers[:2], texts, changes[0]),
        models=[],
        warnings=failure_warnings(change for column in changes for change in column),
    )


def _id_map(first: Compared, other: Compared) -> list[int] | None:
    """After shrinking, a token that only moved is no change: its id in `other`, or -1 if gone."""
    if not (first.was_shrunk or other.was_shrunk):
        return None
    ids = other.vocabulary.all_ids
    return [ids.get(spelling or "", -1) for spelling in first.vocabulary.spellings]


def _mapped(encodings: Encodings, id_map: Sequence[int]) -> Encodings:
    # The type is kept, since it marks a line that the tokenizer could not spell.
    return [type(ids)(id_map[token] for token in ids) for ids in encodings]


def _samples(
    pair: Sequence[Compared], texts: Mapping[str, Sequence[str]], changes: Sequence[TextChange]
) -> list[Sample]:
    """A line of each of the texts that changed most."""
    samples = []
    for change in sorted(changes, key=lambda change: -abs(change.change_percent))[:_SAMPLES]:
        if change.lines_changed:
            line = sample_line(texts[change.name])
            sides = ((each.vocabulary, each.engine.encode([line])[0]) for each in pair)
            samples.append(sample(change.name, *sides))
    return samples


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
