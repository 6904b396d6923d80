"""Telling how a text file was saved, without ever reading it as garbage."""

import codecs
import re
from pathlib import Path

from tokengraft.alphabet import visible
from tokengraft.errors import InputError
from tokengraft.scripts import scripts_in

SNIFF_BYTES = 1 << 16
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LEGACY = ("windows-1251", "koi8-u", "cp866", "windows-1252", "windows-1254", "windows-1250")
ENCODING_KEY = "Set `encoding: {}` beside it in the recipe, or save it as UTF-8."
SAVE_AS_UTF8 = "Save it as UTF-8."


def refuse_placeholder(head: bytes, name: str, web_pages: bool = True) -> None:
    """Name the things that a failed download leaves in place of a file."""
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{name} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if web_pages and re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|\?xml)", head[:200], re.I):
        raise InputError(
            f"{name} is a web page, likely a download's error page. Download it again."
        )


def detect_encoding(head: bytes, name: str, declared: str | None, remedy: str) -> str:
    """The encoding of a file that starts with `head`. What the file proves beats what is said."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(head)
    broken = len(re.findall("[\udc80-\udcff]", text))
    sound = len(re.findall("[^\0-\x7f\udc80-\udcff]", text))
    # A stray zero is no sign of UTF-16, which is full of control bytes or invalid as UTF-8.
    unlike_utf8 = broken > sound or len(re.findall("[\0-\x08\x0e-\x1f]", text)) * 5 > len(text)
    if unlike_utf8 and b"\0" in head and (wide := _unmarked_utf16(head)):
        return wide
    if declared and not (sound and broken * 20 <= sound):
        return declared
    if head.count(b"\0") * 500 > len(head) and broken > sound:
        raise InputError(f"{name} is not a text file. Name text, or set its `format`.")
    if broken > sound:
        raise legacy_error(head, name, remedy)
    return "utf-8"


def _unmarked_utf16(head: bytes) -> str | None:
    """Spaces and line breaks put a zero in every other byte of UTF-16."""
    for encoding in ("utf-16-le", "utf-16-be"):
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(head)
        except UnicodeDecodeError:
            continue
        ascii_characters = len(re.findall("[\t-~]", text))
        if "\0" not in text and ascii_characters * 2 > head.count(b"\0") > len(head) // 400:
            return encoding
    return None


def legacy_error(sample: bytes, name: str, remedy: str) -> InputError:
    def plausibility(encoding: str) -> int:
        words = re.findall(r"[^\s!-@]+", sample.decode(encoding, "replace"))
        return sum(
            len(word)
            for word in words[:5000]
            if word.isalpha() and word[1:].islower() and len(scripts_in(word)) == 1
        )

    guess = max(_LEGACY, key=plausibility)
    first = re.search(rb"[\x80-\xff]", sample)
    start = first.start() if first else 0
    preview = visible(sample[start : start + 40].decode(guess, "replace").splitlines()[0])
    return InputError(
        f'{name} is not UTF-8. It looks like {guess}, in which it reads "{preview}". '
        + remedy.format(guess)
    )


def read_limited(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = b"" if path.stat().st_size > limit else file.read(limit + 1)
            if len(data) > limit or file.read(1):
                raise InputError(
                    f"{path} is larger than the {limit >> 20} MB that such a file may be. "
                    "Check that it is the right file."
                )
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    refuse_placeholder(data, str(path))
    return data


def decode_text(data: bytes, name: str) -> str:
    """A whole small file as text, without a byte order mark."""
    encoding = detect_encoding(data[:SNIFF_BYTES], name, None, SAVE_AS_UTF8)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: not valid {encoding}. {SAVE_AS_UTF8}") from None


def as_utf8(data: bytes, name: str) -> bytes:
    """JSON as UTF-8 without a byte order mark, however an editor saved it."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data[:4]:
        return decode_text(data, name).encode()
    return data.removeprefix(codecs.BOM_UTF8)
