"""Warns where a corpus would gain much more if tokens could hold digits or underscores."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from tokengraft.arrays import Ragged, Weighted
from tokengraft.recipe import Donor
from tokengraft.unicode.scripts import characters_of
from tokengraft.unicode.token_rule import TokenRule
from tokengraft.vocab import Vocabulary

_MUCH = 0.1  # of the tokens that could be saved
_RARE = 0.01  # of the words; below that, the corpus is not worth encoding for this
_SIGNS = "digits", "_"


def _in_yaml(name: str) -> str:
    return name if name in _SIGNS else repr(name)


def rule_warnings(
    donor: Donor, rule: TokenRule, host: Vocabulary, pre_tokens: Sequence[Weighted]
) -> list[str]:
    letter = next(c for c in characters_of(rule.scripts) if c.isalpha())

    def can_join(name: str) -> bool:
        sign, together = "1" if name == "digits" else name, host.pipeline.keeps_together
        return together(letter, sign) or together(sign, letter)

    warnings = [
        f"{donor.label}: `allow` names {name if name == 'digits' else repr(name)}, but the host "
        "always cuts there, so no token can hold that."
        for name in donor.allow
        if not can_join(name)
    ]
    if not (barred := [name for name in _SIGNS if name not in donor.allow and can_join(name)]):
        return warnings
    signs = np.frombuffer("".join(barred).replace("digits", "0123456789").encode(), np.uint8)
    holding = [np.flatnonzero(texts.any(np.isin(texts.values, signs))) for texts, _ in pre_tokens]
    segment = cache(host.segmenter)

    def owned(texts: Ragged, weights: np.ndarray) -> Weighted:
        rows = np.flatnonzero(list(map(rule.owns, texts.byte_rows())))
        return texts.take(rows), weights[rows]

    def savings(batches: Iterable[Weighted]) -> float:
        return sum(
            float(np.maximum(segment()(t).lengths - 1.0, 0) @ w) for t, w in batches if len(w)
        )

    held = [owned(t.take(rows), w[rows]) for (t, w), rows in zip(pre_tokens, holding, strict=True)]
    if sum(w.sum() for _, w in held) < _RARE * sum(w.sum() for _, w in pre_tokens):
        return warnings
    behind, possible = savings(held), savings(owned(*batch) for batch in pre_tokens) or 1.0
    if behind > _MUCH * possible:
        warnings.append(
            f"{donor.label}: {behind / possible:.0%} of what this corpus could save lies in words "
            f"with {' or '.join(barred)}, which learned tokens may not hold. "
            f"Add `allow: [{', '.join([*map(_in_yaml, donor.allow), *barred])}]`."
        )
    return warnings
