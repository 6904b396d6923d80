"""Bytes to text. A Unicode encoding is recognised; any other must be named by the user."""

import chardet

from tokengraft.errors import InputError
from tokengraft.unicode.display import visible

HEAD_BYTES = 1 << 16
_IN_USE = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.DOS


def _detected(data: bytes) -> str:
    """The name of the likeliest encoding, or "" for bytes that are no text."""
    found = chardet.detect(data[:HEAD_BYTES], encoding_era=_IN_USE, prefer_superset=True)
    return (found["encoding"] or "").lower()


def encoding_of(head: bytes, declared: str | None = None) -> str:
    """The Unicode encoding that a file's first bytes show, or else the declared one."""
    found = _detected(head)
    return found.removesuffix("-sig") if found.startswith("utf-") else declared or "utf-8"


def undecodable(name: str, line: int, sample: bytes, remedy: str) -> InputError:
    """`sample` failed to decode. In `remedy`, {} stands for its likely encoding."""
    if not (likely := _detected(sample)):
        return InputError(
            f"{name}, line {line:,}: not a text file. Name text, or set its `format`."
        )
    preview = visible(sample[:40].decode(likely, "replace").splitlines()[0])
    return InputError(
        f"{name}, line {line:,}: not UTF-8. It looks like {likely}, in which it reads "
        f'"{preview}". {remedy.format(likely)}'
    )


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """A whole small file as text, without a byte order mark."""
    try:
        return data.decode(encoding or encoding_of(data)).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line, start = data.count(b"\n", 0, error.start) + 1, data.rfind(b"\n", 0, error.start) + 1
        raise undecodable(name, line, data[start:], "Save it as UTF-8.") from None
