"""What languages without a word list need: the tokens of a short text in each of hundreds."""

from collections.abc import Collection

import numpy as np
import unicodedataplus as ucd

from tokengraft.prune.usage import Usage
from tokengraft.unicode.language_samples import LanguageSample, language_samples
from tokengraft.unicode.languages import LANGUAGES, LIST_CODES
from tokengraft.vocab import Engine

UNLISTED = "languages without a word list"
WEIGHT_OF_UNLISTED = 0.3
_LEAST_SPEAKERS = 100_000
_LEAST_TOKENS = 500  # in a shorter text, one use would seem to be a large share


def unlisted_samples() -> list[LanguageSample]:
    return [
        sample
        for sample in language_samples()
        if sample.speakers >= _LEAST_SPEAKERS
        and LIST_CODES.get(sample.language, sample.language) not in LANGUAGES
    ]


def unlisted_usage(engine: Engine, size: int) -> Usage:
    """Each token with its share in the language that needs it most, so that none pays more."""
    shares = np.zeros(size)
    for ids in engine.iterate([sample.text for sample in unlisted_samples()]):
        tokens, uses = np.unique(np.array(ids, dtype=int), return_counts=True)
        shares[tokens] = np.maximum(shares[tokens], uses / max(len(ids), _LEAST_TOKENS))
    return Usage.of(UNLISTED, shares, total=1.0)


def unlisted_names(scripts: Collection[str]) -> list[str]:
    """The languages without a word list in these scripts, with the most widely spoken first."""
    aliases = ucd.property_value_aliases["script"]
    codes = {code for script in scripts for code in aliases.get(script, ())}
    return list(dict.fromkeys(s.name for s in unlisted_samples() if s.script in codes))
