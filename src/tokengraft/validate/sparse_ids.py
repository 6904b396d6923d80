"""Judging a vocabulary that is mostly holes, at the cost of its tokens and not of its ids."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tokengraft.results import Finding
from tokengraft.vocab import Vocabulary


def closed_up(vocabulary: Vocabulary) -> tuple[Vocabulary, list[int]]:
    """The same tokens without the holes, and the real id of each."""
    real_ids = sorted(set(vocabulary.all_ids.values()))
    tokens = [vocabulary.spellings[index] for index in real_ids]
    pipeline = vocabulary.pipeline.renumbered({t or "": at for at, t in enumerate(tokens)})
    merges = np.searchsorted(real_ids, vocabulary.merges).astype(np.int32)
    return vocabulary.build(
        pipeline, tokens, merges, vocabulary.scores[real_ids].tolist()
    ), real_ids


def at_real_ids(findings: Sequence[Finding], real_ids: Sequence[int]) -> list[Finding]:
    """Findings on a closed-up vocabulary, with their own ids and that of a dead part put back."""
    if len(real_ids) == real_ids[-1] + 1:
        return list(findings)
    part = re.compile(r"\d+(?=\), never built$)")
    return [
        replace(
            f,
            id=None if f.id is None else real_ids[f.id],
            evidence=part.sub(lambda found: str(real_ids[int(found[0])]), f.evidence),
        )
        for f in findings
    ]
