"""No token can cross a cut of the pre-tokenizer, so its cuts set a floor under any recipe."""

import math
from collections.abc import Sequence

from tokengraft.recipe import Donor
from tokengraft.vocab import Engine, Pipeline


def gain_cap_warning(
    donor: Donor, lines: Sequence[str], name: str, pipeline: Pipeline, engine: Engine
) -> str:
    """For a donor whose words are cut, from the very lines on which its gain is measured."""
    words = sum(len(line.split()) for line in lines)
    floor = sum(len(pipeline.spellings(line)) for line in lines)
    tokens = max(sum(map(len, engine.iterate(lines))), 1)
    remedy = "Add `widen: true`" if pipeline.alphabet.byte_level else "Consider another host"
    return (
        f"The host's pre-tokenizer cuts {donor.label} words apart, often at vowel signs, and no "
        f"token can cross a cut. {name} cannot go below {floor / words:.2f} tokens per word, so no "
        f"budget saves more than {math.ceil(100 * max(1 - floor / tokens, 0))}% there. {remedy}."
    )
