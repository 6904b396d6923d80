"""Tokens that work, but that a model is better off without."""

import re
from collections.abc import Iterator

import unicodedataplus as ucd

from tokengraft.vocab import Vocabulary

LONG_CHARACTERS = 40
_GLUED_DIGITS = re.compile(r"\d{4}|\d[^\W\d_]|[^\W\d_]\d")
_SUSPECT = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd\U000f0000-\U0010ffff]")
# UTF-8 that was once read as Latin-1 or Windows-1252.
_MOJIBAKE = re.compile("[\xc2\xc3\xd0\xd1][\xa0-\xbf]|\xe2\u20ac")
_WRITTEN_TOGETHER = frozenset({"Han", "Hiragana", "Katakana", "Hangul", "Bopomofo"})


def token_defects(vocabulary: Vocabulary) -> Iterator[tuple[int, str, str]]:
    """The id, reason and evidence of each defect."""
    reserved = vocabulary.reserved
    for token, (spelled, scripts) in enumerate(
        zip(vocabulary.texts, vocabulary.scripts, strict=True)
    ):
        if not spelled or token in reserved:
            continue
        text = spelled.decode(errors="ignore")
        if len(text) > LONG_CHARACTERS and not text.isspace():
            yield token, "very-long", f"{len(text)} characters"
        if len(scripts) > 1 and not scripts <= _WRITTEN_TOGETHER:
            yield token, "junk", f"it mixes {' and '.join(sorted(scripts))}"
        elif len(text) > 1 and (found := _SUSPECT.search(text)):
            kind = {"Cc": "control", "Co": "private-use"}.get(ucd.category(found[0]), "replacement")
            yield token, "junk", f"it holds the {kind} character U+{ord(found[0]):04X}"
        elif not text.isascii() and _MOJIBAKE.search(text):
            yield token, "junk", "it looks like UTF-8 that was read in another encoding"
        if _GLUED_DIGITS.search(text):
            yield token, "glued-digits", "it joins digits to letters, or more than three digits"
