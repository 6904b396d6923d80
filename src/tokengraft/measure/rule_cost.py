"""What the rule on a learned token's characters leaves on the table."""

from collections.abc import Sequence

import numpy as np

from tokengraft.arrays import Weighted
from tokengraft.recipe import Donor
from tokengraft.unicode.scripts import characters_of
from tokengraft.unicode.token_rule import TokenRule
from tokengraft.vocab import Vocabulary

_MUCH = 0.1  # of the tokens that could be saved
_SIGNS = "digits", "_"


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
    holding = [(t, w, np.flatnonzero(t.any(np.isin(t.values, signs)))) for t, w in pre_tokens]
    if sum(w[rows].sum() for _, w, rows in holding) < _MUCH / 5 * sum(
        w.sum() for _, w in pre_tokens
    ):
        return warnings
    segment, behind, possible = host.segmenter(), 0.0, 1e-9
    for texts, weights, rows in holding:
        owned = np.array(list(map(rule.owns, texts.byte_rows())), dtype=bool)
        savings = np.maximum(segment(texts).lengths - 1.0, 0) * weights * owned
        behind, possible = behind + savings[rows].sum(), possible + savings.sum()
    hint = (
        f"{donor.label}: {behind / possible:.0%} of what this corpus could save lies in words with "
        f"{' or '.join(barred)}, which learned tokens may not hold. Add `allow: [{', '.join(barred)}]`."
    )
    return warnings + [hint] * (behind > _MUCH * possible)
