"""Proof that a split pattern never leaves some text in one piece.

A piece is a match of the pattern, or a gap between matches. Text lies within a match only if it
is a factor of the pattern's language, and within a gap only if nothing in it is sure to match.
Both questions are put to the engine's own regular expressions, on rewritten patterns.
"""

import re
from collections.abc import Iterator

from tokenizers import Regex, normalizers

_STRIDE = 128
_ESCAPE = r"\\[pPx]\{[^}]*\}|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|\\."
_LEXEME = re.compile(
    r"(?P<anchor>[$^]|\\[AbBGzZ])|(?P<lookaround>\(\?<?[=!])"
    r"|(?P<syntax>\(\?[im-]+\)|\(\?[im-]*:|\((?!\?)|[)|])|(?P<atomic>\(\?>)"
    r"|(?P<repeat>[*+?][?+]?|\{\d*,?\d*\}\??)|(?P<set>\[)"
    rf"|(?P<unknown>\\[1-9gkKRX]|\(\?)|(?P<atom>{_ESCAPE}|.)",
    re.DOTALL,
)


class SplitPattern:
    def __init__(self, pattern: str) -> None:
        """Raises ValueError for a pattern beyond this reasoning, such as a back reference."""
        lexemes = list(_lexemes(pattern))
        factors = "".join(_widened(kind, text) for kind, text in lexemes)
        certain = "".join("(?!)" if kind == "anchor" else text for kind, text in lexemes)
        try:
            self._factor = normalizers.Replace(Regex(rf"\A(?:{factors})\z"), "")
            self._certain = normalizers.Replace(Regex(certain), "")
        except Exception as error:
            raise ValueError(str(error)) from None

    def fits_a_match(self, text: str) -> bool:
        return not any(map(self._factor.normalize_str, _windows(text)))

    def fits_a_gap(self, text: str) -> bool:
        return all(self._certain.normalize_str(part) == part for part in _windows(text))


def _windows(text: str) -> list[str]:
    """Where a text fits, so do its parts. Short ones bound the cost of backtracking."""
    return [text[at : at + 2 * _STRIDE] for at in range(0, max(len(text) - _STRIDE, 1), _STRIDE)]


def _widened(kind: str, text: str) -> str:
    """Let every atom match nothing at either end of the text, and drop all conditions."""
    if kind == "atom":
        return rf"(?:{text}|\A.{{0}}|\z.{{0}})"  # a bare anchor may not be repeated
    if kind == "repeat":
        return f"{{0,{text.strip('{}?').split(',')[-1]}}}" if text[0] == "{" else text[0]
    return {"anchor": "(?:)", "atomic": "(?:"}.get(kind, text)


def _lexemes(pattern: str) -> Iterator[tuple[str, str]]:
    """The pattern's parts. A whole look-around counts as one anchor."""
    position = depth = 0
    while match := _LEXEME.match(pattern, position):
        kind = match.lastgroup or "unknown"
        end = _end_of_set(pattern, position) if kind == "set" else match.end()
        text, position = pattern[position:end], end
        if kind == "unknown":
            raise ValueError(f"unsupported {text}")
        if depth:
            opens = kind != "atom" and text.startswith("(") and not text.endswith(")")
            depth += opens - (text == ")")
        elif kind == "lookaround":
            depth = 1
            yield "anchor", ""
        else:
            yield "atom" if kind == "set" else kind, text


def _end_of_set(pattern: str, start: int) -> int:
    depth = 0
    for match in re.compile(rf"{_ESCAPE}|\[\^?\]?|\]", re.DOTALL).finditer(pattern, start):
        depth += match[0].startswith("[") - (match[0] == "]")
        if not depth:
            return match.end()
    raise ValueError("unclosed set")
