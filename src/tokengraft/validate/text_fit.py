"""How a tokenizer serves given text: round trips, unknowns, and the distance from the best."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from operator import eq

import numpy as np

from tokengraft.recipe.schema import HeldOut
from tokengraft.results import Finding, TextFit
from tokengraft.unicode.display import visible
from tokengraft.vocab import Engine, Lattice, Vocabulary


def _lossy_lines(lines: Sequence[str], engine: Engine) -> list[tuple[str, str]]:
    decoded = engine.decode(engine.encode(lines))
    return [(line, back) for line, back in zip(lines, decoded, strict=True) if line != back]


def lossy_findings(name: str, lines: Sequence[str], engine: Engine) -> Iterator[Finding]:
    if lossy := _lossy_lines(lines, engine):
        start = max(sum(takewhile(bool, map(eq, *lossy[0]))) - 10, 0)
        given, back = (visible(text[start : start + 30]) for text in lossy[0])
        evidence = f'{len(lossy):,} of {len(lines):,} in {name}: "{given}" comes back as "{back}"'
        yield Finding("defect", "lossy-round-trip", evidence)


def text_fits(held_out: Sequence[HeldOut], vocabulary: Vocabulary, engine: Engine) -> list[TextFit]:
    if not held_out:
        return []
    lattice, fits = Lattice(vocabulary.texts), []
    for text in held_out:
        counts = Counter(chain.from_iterable(engine.iterate(text.lines)))
        tokens = counts.total()
        fewest = min(fewest_pieces(vocabulary, lattice, text.lines), tokens)
        excess = round(100 * (tokens / max(fewest, 1) - 1), 2)
        unknown = 0 if vocabulary.unknown_id is None else counts[vocabulary.unknown_id]
        fits.append(
            TextFit(
                text.name, tokens, fewest, excess, unknown, len(_lossy_lines(text.lines, engine))
            )
        )
    return fits


def fewest_pieces(vocabulary: Vocabulary, lattice: Lattice, lines: Sequence[str]) -> int:
    """The least number of tokens that can spell these lines, within the host's pre-tokens."""
    texts = vocabulary.pipeline.pre_token_rows(lines)
    pieces = lattice.split(texts, np.full(len(vocabulary), -1.0))
    sizes = np.array([len(text or b"") for text in vocabulary.texts] + [0])
    unknown_bytes = len(texts.values) - int(sizes[pieces.values].sum())
    known = int((pieces.values >= 0).sum())
    if vocabulary.byte_fallback:
        return known + unknown_bytes
    return known + int(pieces.any(pieces.values < 0).sum())
