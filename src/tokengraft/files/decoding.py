"""Bytes to text. chardet tells the Unicode encodings apart, and no other is ever guessed."""

import chardet

from tokengraft.errors import InputError
from tokengraft.unicode.display import visible

HEAD_BYTES = 1 << 16
ENCODING_KEY = "Set `encoding: {}` beside it in the recipe, or save it as UTF-8."
SAVE_AS_UTF8 = "Save it as UTF-8."
_HINTED = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.DOS
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


def encoding_of(head: bytes, declared: str | None = None) -> str:
    """The Unicode encoding that a file's first bytes show, or else the declared one."""
    head = head[:HEAD_BYTES]
    found = chardet.detect(
        head.replace(b"\0", b" ", head.count(0) == 1),  # one stray zero is no sign of UTF-16
        include_encodings=_UNICODE,
        no_match_encoding="utf-8",
        compat_names=False,
    )
    certain = found["encoding"] if found["confidence"] > 0.5 else None
    return (certain or declared or "utf-8").removesuffix("-sig")


def not_unicode(name: str, line: int, rest: bytes, remedy: str) -> InputError:
    """The error for a file that cannot be decoded from this line on, with a hint for the user."""
    likely = chardet.detect(rest[:HEAD_BYTES], encoding_era=_HINTED, prefer_superset=True)[
        "encoding"
    ]
    if not likely:
        return InputError(f"{name} is not a text file. Name text, or set its `format`.")
    preview = visible(rest[:40].decode(likely, "replace").splitlines()[0])
    return InputError(
        f"{name}, line {line:,}: not UTF-8. It looks like {likely.lower()}, in which it reads "
        f'"{preview}". {remedy.format(likely.lower())}'
    )


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """A whole small file as text, without a byte order mark."""
    try:
        return data.decode(encoding or encoding_of(data)).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line, start = data.count(b"\n", 0, error.start) + 1, data.rfind(b"\n", 0, error.start) + 1
        raise not_unicode(name, line, data[start:], SAVE_AS_UTF8) from None
