"""How a vocabulary spells text: the only place where kinds of host differ in that.

Everywhere else a token is its *text*: UTF-8 bytes, with a plain space where a word begins.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokengraft.arrays import Ragged, offsets_of
from tokengraft.unicode.scripts import code_points


def _byte_characters() -> str:
    """GPT-2's stand-in for each byte: itself when printable, else the next code past 255."""
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    spare = iter(range(0x100, 0x200))
    return "".join(chr(byte if byte in printable else next(spare)) for byte in range(256))


MAX_TOKEN_CHARACTERS = 4096
BYTE_CHARACTERS = _byte_characters()
FALLBACK_TOKENS = tuple(f"<0x{byte:02X}>" for byte in range(256))
# Characters outside the alphabet map to one that Latin-1 cannot hold.
_TO_LATIN1 = [
    BYTE_CHARACTERS.index(chr(point)) if chr(point) in BYTE_CHARACTERS else 0x100
    for point in range(0x144)
]


def between_spaces(text: bytes, before: bool, after: bool) -> bytes:
    return (b" " if before else b"") + text + (b" " if after else b"")


@dataclass(frozen=True)
class Alphabet:
    byte_level: bool = False
    space: str = " "
    continuation: str = ""  # marks a token inside a word, as WordPiece's ## does
    word_end: str = ""

    @property
    def marks_words(self) -> bool:
        return bool(self.continuation or self.word_end)

    def as_word(self, text: bytes) -> bytes:
        """A whole word's text, with a space at each end that this alphabet marks."""
        return between_spaces(text, bool(self.continuation), bool(self.word_end))

    def text(self, spelling: str) -> bytes | None:
        """What a token stands for, or None when its spelling is outside the alphabet."""
        if not self.marks_words:
            return self.plain_text(spelling)
        core, starts_word, ends_word = self.strip_affixes(spelling)
        text = self.plain_text(core)
        return None if text is None else between_spaces(text, starts_word, ends_word)

    def texts(self, spellings: Sequence[str | None]) -> list[bytes | None]:
        """`text` of each. A byte-level vocabulary is converted in one piece, for speed."""
        if not self.byte_level or self.marks_words:
            return [None if spelling is None else self.text(spelling) for spelling in spellings]
        points = code_points("".join(filter(None, spellings)))
        units = np.array([*_TO_LATIN1, 0x100], dtype=np.uint16)[np.minimum(points, len(_TO_LATIN1))]
        offsets = offsets_of(np.array([len(spelling or "") for spelling in spellings], dtype=int))
        texts: list[bytes | None] = [*Ragged(units.astype(np.uint8), offsets).byte_rows()]
        has_no_bytes = Ragged(units, offsets).any(units > 0xFF) | (np.diff(offsets) == 0)
        for row in np.flatnonzero(has_no_bytes).tolist():
            texts[row] = b"" if spellings[row] == "" else None
        return texts

    def strip_affixes(self, spelling: str) -> tuple[str, bool, bool]:
        """A spelling without its marks, and whether they tie it to a word's start or end."""
        core = spelling.removeprefix(self.continuation) or spelling
        starts_word = bool(self.continuation) and core == spelling
        bare = core.removesuffix(self.word_end) or core
        return bare, starts_word, bare != core

    def plain_text(self, spelling: str) -> bytes | None:
        if self.byte_level:
            try:
                return spelling.translate(_TO_LATIN1).encode("latin-1")
            except UnicodeEncodeError:
                return None
        if self.space != " " and " " in spelling:
            return None
        return spelling.replace(self.space, " ").encode()

    def spelling(self, text: bytes) -> str:
        prefix = ""
        if self.continuation:
            prefix, text = ("", text[1:]) if text.startswith(b" ") else (self.continuation, text)
        if self.byte_level:
            return prefix + text.decode("latin-1").translate(BYTE_CHARACTERS)
        return prefix + text.decode().replace(" ", self.space)
