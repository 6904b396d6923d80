"""Tokens and users' text as people can read them, with nothing that steers a terminal."""

import unicodedataplus as ucd

_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_BLANKS = frozenset("\u115f\u1160\u2800\u3164\uffa0")


def visible(text: str) -> str:
    """Text with control, direction and other unseen characters written as escapes."""
    if text.isprintable() and _BLANKS.isdisjoint(text):
        return text
    return "".join(map(_visible_character, text))


def _visible_character(character: str) -> str:
    point = ord(character)
    if 0xDC80 <= point <= 0xDCFF:
        return f"\\x{point - 0xDC00:02x}"
    if character == " " or (ucd.category(character)[0] not in "CZ" and character not in _BLANKS):
        return character
    return _ESCAPES.get(character) or (f"\\u{point:04x}" if point < 0x10000 else f"\\U{point:08x}")


def readable(text: bytes) -> str:
    """A token's text for people, with the bytes of cut characters as \\xNN."""
    return visible(text.decode(errors="surrogateescape"))
