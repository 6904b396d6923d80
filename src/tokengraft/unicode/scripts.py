"""Unicode scripts of characters, and of tokens that may start or end inside a character."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
import unicodedataplus as ucd

from tokengraft.errors import InputError, suggestion

NO_SCRIPT = "Common"
CODE_POINTS = 0x110000
_SHARED = frozenset({"Common", "Inherited", "Unknown"})
# ISO 15924 codes of writing systems, which Unicode divides or names otherwise.
_WRITING_SYSTEMS = {
    "hans": ("Han",),
    "hant": ("Han",),
    "jpan": ("Han", "Hiragana", "Katakana"),
    "kore": ("Hangul", "Han"),
    "hrkt": ("Hiragana", "Katakana"),
}
_HINTS = {"chinese": "Han", "kanji": "Han", "korean": "Hangul", "odia": "Oriya"}


def _folded(name: str) -> str:
    return "".join(filter(str.isalnum, name)).casefold()


@cache
def _names() -> dict[str, tuple[str, ...]]:
    names = {
        _folded(alias): (script,)
        for script, aliases in ucd.property_value_aliases["script"].items()
        for alias in (script, *aliases)
    }
    return {**names, **_WRITING_SYSTEMS}


def resolve_script(name: str) -> tuple[str, ...]:
    """The scripts that a name or ISO 15924 code stands for, in any letter case."""
    scripts = _names().get(_folded(name))
    if scripts is None:
        hint = suggestion(_HINTS.get(_folded(name), name), ucd.property_value_aliases["script"])
        raise InputError(
            f"'{name}' is not a Unicode script.{hint} "
            "Use a name such as Cyrillic, or an ISO 15924 code such as Cyrl."
        )
    if _SHARED.intersection(scripts):
        raise InputError(
            f"'{name}' holds the digits and signs that all languages share, and is no script here. "
            "To free such tokens, list them under prune.remove."
        )
    return scripts


@cache
def script_of(character: str) -> str | None:
    """A character's script; None for digits, signs and marks that scripts share."""
    script: str = ucd.script(character)
    return None if script in _SHARED else script


@cache
def assigned_characters() -> str:
    """Every character that Unicode assigns, less surrogates and private use."""
    planes = (*range(0xD800), *range(0xF900, 0x34000), *range(0xE0000, 0xE0200))
    return "".join(c for c in map(chr, planes) if ucd.category(c) != "Cn")


@cache
def characters_of(scripts: frozenset[str]) -> str:
    return "".join(c for c in assigned_characters() if ucd.script(c) in scripts)


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), dtype=np.uint32)


def split_partial(text: bytes) -> tuple[bytes, str, bytes] | None:
    """Bytes as (end of a cut character, whole characters, start of a cut character).

    None when no UTF-8 text holds these bytes.
    """
    try:
        return b"", text.decode(), b""
    except UnicodeDecodeError:
        head = text[: len(text) - len(text.lstrip(_CONTINUATIONS))]
    rest = text[len(head) :]
    if len(head) > 3:
        return None
    try:
        return head, rest.decode(), b""
    except UnicodeDecodeError as error:
        tail = rest[error.start :]
        return (head, rest[: error.start].decode(), tail) if completions(tail) else None


def is_fragment(text: bytes) -> bool:
    parts = split_partial(text)
    return parts is None or bool(parts[0] or parts[2])


_CONTINUATIONS = bytes(range(0x80, 0xC0))


def completions(lead: bytes) -> range:
    """The code points whose UTF-8 form starts with these bytes and is longer."""
    first = lead[0]
    size = 2 if first < 0xE0 else 3 if first < 0xF0 else 4
    if not 0xC2 <= first <= 0xF4 or len(lead) >= size or lead[1:].strip(_CONTINUATIONS):
        return range(0)
    bits = first & (0x7F >> size)
    for byte in lead[1:]:
        bits = bits << 6 | byte & 0x3F
    free = 6 * (size - len(lead))
    lowest = (0x80, 0x800, 0x10000)[size - 2]
    ceiling = 0xD800 if first == 0xED else CODE_POINTS
    return range(max(bits << free, lowest), min((bits + 1) << free, ceiling))


@cache
def scripts_sharing(lead: bytes) -> frozenset[str]:
    """The scripts of all assigned characters that start with these bytes."""
    span = completions(lead)
    found = {ucd.script(chr(point)) for point in span[:0x10000]} - {"Unknown"}
    return frozenset(NO_SCRIPT if script in _SHARED else script for script in found)


def is_mark(character: str) -> bool:
    return bool(ucd.category(character)[0] == "M")


def is_word(text: str) -> bool:
    """Letters, and the marks that `str.isalpha` rejects, in one word or several."""
    return bool(text) and all(c == " " or ucd.category(c)[0] in "LM" for c in text)


def scripts_in(text: str) -> frozenset[str]:
    return frozenset(filter(None, map(script_of, text)))


_LATIN, _NONE = frozenset({"Latin"}), frozenset[str]()


def token_scripts(text: bytes | None) -> frozenset[str]:
    """Scripts of a token's whole characters or, lacking any, the one its last bytes prove."""
    if text is None:
        return _NONE
    if text.isascii():
        return _LATIN if text.lower() != text.upper() else _NONE
    parts = split_partial(text)
    if parts is None:
        return _NONE
    scripts = scripts_in(parts[1])
    if not scripts and parts[2]:
        possible = scripts_sharing(parts[2])
        if len(possible) == 1 and NO_SCRIPT not in possible:
            return possible
    return _interned(scripts)


def scripts_of_tokens(texts: Sequence[bytes | None]) -> list[frozenset[str]]:
    """`token_scripts` of each. Those of whole characters in one script are told in bulk."""
    if not texts:
        return []
    decoded = [(text or b"").decode(errors="replace") + " " for text in texts]
    points = code_points("".join(decoded))
    used = np.flatnonzero(np.bincount(points)).tolist()
    names = sorted(scripts_in("".join(map(chr, used))))
    number = np.full(CODE_POINTS, -1, dtype=np.int16)
    number[used] = [names.index(s) if (s := script_of(chr(point))) else -1 for point in used]
    number[0xFFFD] = len(names)  # a cut character needs a closer look
    sizes = np.array(list(map(len, decoded)), dtype=int)
    numbers, starts = number[points], np.cumsum(sizes) - sizes
    highest = np.maximum.reduceat(numbers, starts)
    lowest = np.minimum.reduceat(np.where(numbers < 0, len(names), numbers), starts)
    choices = [*(_interned(frozenset({name})) for name in names), _NONE, _NONE]
    found = [choices[index] for index in highest.tolist()]
    for row in np.flatnonzero((highest > lowest) | (highest == len(names))).tolist():
        found[row] = token_scripts(texts[row])
    return found


@cache
def _interned(scripts: frozenset[str]) -> frozenset[str]:
    return scripts


def main_script(scripts: Iterable[str]) -> str:
    """The script that a token counts toward: the alphabetically first of its own."""
    return min(scripts, default=NO_SCRIPT)
