"""What a donor's tokens may hold."""

import re
from collections.abc import Collection, Iterable
from functools import cache

import numpy as np
import unicodedataplus as ucd

from tokengraft.unicode.scripts import (
    assigned_characters,
    characters_of,
    code_points,
    script_of,
    split_partial,
    token_scripts,
)

MAX_PHRASE_WORDS = 4
MAX_TOKEN_BYTES = 128
_JOINERS = "'\u2019\u02bc-\u2010\u2011\u00b7\u200c\u200d"
_CUT = "[\udc80-\udcff]{0,3}"  # bytes of a character that a byte-level token cuts


def character_class(characters: Iterable[str]) -> str:
    """The inside of a regular expression's [...] for these characters."""
    points = np.unique(code_points("".join(characters)))
    runs = np.split(points, np.flatnonzero(np.diff(points) > 1) + 1)
    return "".join(f"\\U{run[0]:08x}-\\U{run[-1]:08x}" for run in runs if len(run))


@cache
def _shared_characters(categories: tuple[str, ...]) -> str:
    return "".join(
        c
        for c in assigned_characters()
        if ucd.script(c) in ("Common", "Inherited") and ucd.category(c).startswith(categories)
    )


class TokenRule:
    """Every token of a donor holds a character of its scripts, so no other text can change."""

    def __init__(
        self, scripts: Iterable[str], added_tokens: Iterable[str] = (), allow: Collection[str] = ()
    ) -> None:
        self.scripts, self.added_tokens = frozenset(scripts), list(filter(None, added_tokens))
        letters = "".join(c for c in characters_of(self.scripts) if ucd.category(c)[0] != "N")
        own = character_class(letters)
        inside = own + character_class(_JOINERS + _shared_characters(("M", "Lm")))
        signs = "".join(name for name in allow if name != "digits")
        inside += character_class(signs)
        if "digits" in allow:
            inside += r"\d"
        spanning = inside + character_class(_shared_characters(("P", "S"))) + " "
        self._own = re.compile(f"[{own}]")
        self._word = re.compile(f"(?: |{_CUT})[{inside}]*{_CUT}")
        self._phrase = re.compile(f"{_CUT}[{spanning}]*{_CUT}")
        # The engine takes an added token out of the text before any merge can run.
        shadows = [re.escape(t) for t in self.added_tokens if self._phrase.fullmatch(t)]
        self._shadow = re.compile("|".join(shadows) or "(?!)")

    def is_own(self, character: str) -> bool:
        return script_of(character) in self.scripts and bool(self._own.match(character))

    def owns(self, text: bytes) -> bool:
        """Whether only text with a character of these scripts can hold the token."""
        if self._own.search(_decoded(text)):
            return True
        lead = leading_fragment(text)
        return bool(lead and token_scripts(lead) & self.scripts)

    def fits_word(self, text: bytes) -> bool:
        """Letters, marks, apostrophes, hyphens and what is allowed, after at most one space."""
        decoded = _decoded(text)
        return self._fits(text, decoded) and bool(self._word.fullmatch(decoded))

    def fits_phrase(self, text: bytes) -> bool:
        """Up to four words, with their punctuation."""
        decoded = _decoded(text)
        short = len(text.split()) <= MAX_PHRASE_WORDS and b"  " not in text
        return short and self._fits(text, decoded) and bool(self._phrase.fullmatch(decoded))

    def is_word(self, text: bytes) -> bool:
        return self.fits_word(text) and self.owns(text)

    def is_phrase(self, text: bytes) -> bool:
        return self.fits_phrase(text) and self.owns(text)

    def _fits(self, text: bytes, decoded: str) -> bool:
        return len(text) <= MAX_TOKEN_BYTES and not self._shadow.search(decoded)


def _decoded(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def leading_fragment(text: bytes) -> bytes:
    """The first bytes of a character, when a token is only those after at most a space."""
    parts = split_partial(text)
    return parts[2] if parts and not parts[0] and parts[1] in ("", " ") else b""


def stays_in_word(text: bytes) -> bool:
    """For a tokenizer of any language: a word or a run of signs, with no digit or inner space."""
    body = _decoded(text).removeprefix(" ")
    kinds = {ucd.category(c)[0].replace("M", "L") for c in body if c not in _JOINERS}
    return len(text) <= MAX_TOKEN_BYTES and (kinds <= {"L"} or kinds <= {"P", "S"})
