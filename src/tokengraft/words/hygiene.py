"""Inconsistent spelling in a corpus, which makes a tokenizer learn one word several times."""

import unicodedata
from collections.abc import Iterable

import numpy as np

from tokengraft.unicode.display import visible
from tokengraft.words.chunking import MAX_CHUNK_BYTES
from tokengraft.words.counts import WordCounts

_COMMON = 0.001  # of all words
_APOSTROPHES = {"'": "U+0027", "\u2019": "U+2019", "\u02bc": "U+02BC"}
_TWINS = "aceiopxyABCEHIKMOPTX"  # Latin letters that Cyrillic or Greek ones look like
_LOOK_ALIKE = rf"[\p{{Cyrillic}}\p{{Greek}}][{_TWINS}]|[{_TWINS}][\p{{Cyrillic}}\p{{Greek}}]"


def spelling_warnings(counts: WordCounts) -> list[str]:
    total = max(counts.total, 1)
    suspects = counts.matching(rf"\p{{Mn}}|{_LOOK_ALIKE}|\pL[\xa0{''.join(_APOSTROPHES)}]\pL")
    warnings = []

    marked = suspects.matching(r"\p{Mn}")
    composed = (unicodedata.is_normalized("NFC", chunk) for chunk in marked.chunks.to_pylist())
    decomposed = marked.where(~np.fromiter(composed, dtype=bool, count=len(marked)))
    if decomposed.total > _COMMON * total:
        warnings.append(
            f"{_share(decomposed, total)} have decomposed letters (a base and a combining mark). "
            "Unless the host composes them, normalize the corpus to NFC."
        )

    mixed = suspects.matching(_LOOK_ALIKE)
    if mixed.total > _COMMON * total:
        warnings.append(
            f"{_share(mixed, total)} have Latin look-alikes among letters of another script. "
            "No token is learned across them; mend them in the corpus."
        )

    joined = suspects.matching(r"\pL\pL\pL\xa0\pL")  # typographers put one after short words
    if joined.total > _COMMON * total:
        warnings.append(
            f"{_share(joined, total)} are joined by no-break spaces, as text from web pages is. "
            "Make those plain spaces, unless your text will have them too."
        )

    uses = {name: suspects.matching(rf"\pL{mark}\pL").total for mark, name in _APOSTROPHES.items()}
    used = sum(uses.values())
    if used > _COMMON * total and max(uses.values()) < 0.95 * used:
        mix = ", ".join(f"{name} {n / used:.0%}" for name, n in uses.items() if n > used / 200)
        warnings.append(
            f"Words are written with different apostrophes ({mix}). Each spelling takes its own "
            "tokens; use one in the corpus if your text does."
        )
    return warnings


def entry_warnings(entries: Iterable[str]) -> list[str]:
    """In a list, even one entry that is spelled unlike the text is lost."""
    odd = [e for e in entries if "\xa0" in e or not unicodedata.is_normalized("NFC", e)]
    if not odd:
        return []
    return [
        f"{len(odd):,} of its entries, such as '{visible(odd[0][:40])}', have decomposed letters "
        "or no-break spaces, and match only text that has them too. Normalize the list to NFC."
    ]


def length_warnings(entries: Iterable[str]) -> list[str]:
    words = (word for entry in entries for word in entry.split())
    long = [word for word in words if len(word.encode()) >= MAX_CHUNK_BYTES]
    if not long:
        return []
    return [
        f"{len(long):,} of its words, such as '{visible(long[0][:40])}…', have {MAX_CHUNK_BYTES} "
        "bytes or more, and are left out."
    ]


def _share(some: WordCounts, total: int) -> str:
    return f"{some.total / total:.1%} of the words, such as '{some.heaviest(1)[0].strip()}',"
