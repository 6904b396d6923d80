"""A recipe's held-out text: reading it, its limits, and what caps the gain on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from tokengraft.corpus.chunking import count_chunks
from tokengraft.corpus.mixture import CorpusReader
from tokengraft.corpus.reading import held_out_texts, sample_lines, short_names
from tokengraft.pipeline.preparation import Preparation
from tokengraft.recipe import Donor, Evaluation, Source
from tokengraft.results import TextChange
from tokengraft.scripts import script_of

_SAMPLE_BYTES = 15_000
_MANY_CUTS = 0.25  # inside a word, on average


@dataclass(frozen=True)
class HeldOut:
    name: str
    lines: list[str]
    source: Source


def read_held_out(sources: Sequence[Source]) -> list[HeldOut]:
    found = [(path, lines, s) for s in sources for path, lines in held_out_texts(s).items()]
    paths, inline = [path for path, _, _ in found], 0
    if paths.count("text") > 1:
        paths = [f"text {(inline := inline + 1)}" if path == "text" else path for path in paths]
    named = zip(short_names(paths), found, strict=True)
    return [HeldOut(name, lines, source) for name, (_, lines, source) in named]


def broken_limits(text: HeldOut, change: TextChange) -> list[str]:
    if not isinstance(text.source, Evaluation):
        return []
    measured = {
        "max_tokens_per_word": change.tokens_after / change.words,
        "max_change_percent": 100 * (change.tokens_after / max(change.tokens_before, 1) - 1),
        "max_lines_changed": change.lines_changed / change.lines,
    }
    return [
        f"{text.name}: {value:.4g} is above its {key} of {limit:g}"
        for key, value in measured.items()
        if (limit := getattr(text.source, key)) is not None and value > limit
    ]


def gain_cap_warnings(donor: Donor, prepared: Preparation, reader: CorpusReader) -> list[str]:
    """No token can cross a cut of the pre-tokenizer, so its cuts set a floor under any recipe."""
    split = prepared.front_end.pre_tokens_in_line
    if not donor.corpus:
        return []
    source = donor.corpus[0]
    if source.is_running_text:
        counts = count_chunks(b"\n".join(sample_lines(source, _SAMPLE_BYTES)))
    else:
        counts = reader.mixture([source])
    counts = counts.head(_SAMPLE_BYTES)
    chunks = counts.chunks.to_pylist()
    cuts = floor = tokens = 0
    for chunk, weight, ids in zip(
        chunks, counts.weights.tolist(), prepared.host.engine.encode(chunks), strict=True
    ):
        pieces = [piece.decode() for piece in split(chunk)]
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
