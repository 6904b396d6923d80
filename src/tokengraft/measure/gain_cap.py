"""No token can cross a cut of the pre-tokenizer, so its cuts set a floor under any recipe."""

from itertools import pairwise

from tokengraft.recipe import Donor
from tokengraft.unicode.scripts import script_of
from tokengraft.vocab import Engine, Pipeline
from tokengraft.words.counts import WordCounts

SAMPLE_BYTES = 15_000
_MANY_CUTS = 0.25  # inside a word, on average


def gain_cap_warnings(
    donor: Donor, counts: WordCounts, pipeline: Pipeline, engine: Engine
) -> list[str]:
    counts = counts.head(SAMPLE_BYTES)
    chunks = counts.chunks.to_pylist()
    cuts = floor = tokens = 0
    for chunk, weight, ids in zip(
        chunks, counts.weights.tolist(), engine.encode(chunks), strict=True
    ):
        pieces = [piece.decode() for piece in pipeline.pre_tokens_in_line(chunk)]
        seams = (a[-1:] + b[:1] for a, b in pairwise(pieces))
        cuts += weight * sum(all(script_of(c) in donor.scripts for c in seam) for seam in seams)
        floor += weight * len(pieces)
        tokens += weight * len(ids)
    if cuts < _MANY_CUTS * counts.total or not tokens:
        return []
    return [
        f"The host's pre-tokenizer cuts {donor.label} words apart ({cuts / counts.total:.1f} cuts "
        f"a word, often at vowel signs), and no token can cross a cut. This text cannot go below "
        f"{floor / counts.total:.2f} tokens per word, so no budget saves more than "
        f"{max(1 - floor / tokens, 0):.0%}. Consider another host."
    ]
