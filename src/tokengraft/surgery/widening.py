"""Whether widening pays for a donor, and the host with it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import unicodedataplus as ucd

from tokengraft.errors import InputError
from tokengraft.recipe import Donor, Recipe
from tokengraft.unicode.display import visible
from tokengraft.unicode.scripts import script_of
from tokengraft.vocab import Pipeline, widened
from tokengraft.words.counts import WordCounts

_MANY_CUTS = 0.02  # inside a word, on average


@dataclass(frozen=True, eq=False)
class Widened:
    pipeline: Pipeline
    scripts: frozenset[str]
    warnings: list[str]


def cuts_inside_words(pipeline: Pipeline, donor: Donor, taste: WordCounts) -> float:
    """Per word of a sample of the donor's text."""
    cuts = 0
    for chunk, weight in zip(taste.chunks.to_pylist(), taste.weights.tolist(), strict=True):
        pieces = [piece.decode() for piece in pipeline.pre_tokens_in_line(chunk)]
        seams = (a[-1:] + b[:1] for a, b in pairwise(pieces))
        cuts += weight * sum(all(map(partial(_is_in_word, donor), seam)) for seam in seams)
    return cuts / max(taste.total, 1)


def _is_in_word(donor: Donor, character: str) -> bool:
    kind, script = ucd.category(character)[0], script_of(character)
    return (script in donor.scripts and kind in "LM") or (kind == "M" and not script)


def _cuts_spared(pipeline: Pipeline, donor: Donor, taste: WordCounts) -> float:
    if not pipeline.alphabet.byte_level or not (cuts := cuts_inside_words(pipeline, donor, taste)):
        return 0.0
    return cuts - cuts_inside_words(widened(pipeline, donor.scripts, False), donor, taste)


def widening_pays(pipeline: Pipeline, donor: Donor, taste: WordCounts) -> bool:
    return _cuts_spared(pipeline, donor, taste) >= _MANY_CUTS


def widen(pipeline: Pipeline, recipe: Recipe, taste_of: Callable[[Donor], WordCounts]) -> Widened:
    scripts, warnings = frozenset[str](), []
    for donor in (donor for donor in recipe.donors if donor.widen):
        spans = bool(donor.phrases) and not pipeline.keeps_together("a", " a")
        if (spans and pipeline.alphabet.byte_level) or _cuts_spared(
            pipeline, donor, taste_of(donor)
        ) > 0:
            pipeline, scripts = widened(pipeline, donor.scripts, spans), scripts | {*donor.scripts}
        else:
            why = "does not cut its words" if pipeline.alphabet.byte_level else "is not byte-level"
            warnings.append(f"`widen` changes nothing for {donor.label}, since the host {why}.")
    return Widened(pipeline, scripts, warnings)


def check_guards(old: Pipeline, new: Pipeline, guarded: Iterable[str]) -> None:
    """Guarded text in a widened script would be cut otherwise, whatever is learned."""
    for word in guarded:
        if old.spellings(word) != new.spellings(word):
            raise InputError(
                f"`widen` would change how the guarded word '{visible(word.strip())}' is cut. "
                "Remove `widen`, or take text in its scripts out of `guard`."
            )
