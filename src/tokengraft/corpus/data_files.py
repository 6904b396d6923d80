"""The files of a source, and what each one holds."""

import codecs
import io
import os
from contextlib import suppress
from dataclasses import dataclass, field

import filetype

from tokengraft.errors import InputError, first_line
from tokengraft.files import HEAD_BYTES, encoding_of, refuse_placeholder
from tokengraft.files.streams import (
    READ_ERRORS,
    compression_of,
    open_raw,
    unpacked,
    without_compression,
)
from tokengraft.recipe import Source

_FORMATS = {
    ".txt": "text",
    ".jsonl": "jsonl",
    ".jsonlines": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".arrow": "arrow",
}
_NOT_TEXT = {
    **dict.fromkeys(("zip", "docx", "xlsx", "odt", "epub"), "a zip archive or Office file"),
    "pdf": "a PDF",
    "7z": "a 7z file",
    "tar": "a tar archive",
}


@dataclass(frozen=True)
class DataFile:
    path: str
    size: int = 0
    format: str = "text"
    compression: str | None = None
    encoding: str = "utf-8"
    column: str | None = None
    skip_damaged: bool = False
    token: str | None = field(default=None, repr=False)

    @property
    def packed(self) -> bool:
        return self.compression is not None or self.format == "parquet"

    @property
    def splittable(self) -> bool:
        return self.format in ("text", "jsonl") and not self.packed and self.encoding == "utf-8"


@dataclass
class Damage:
    """Stops at a damaged place or, where the source asks for that, counts it and goes on."""

    file: DataFile
    skipped: int = 0

    def found(self, place: str, problem: str) -> None:
        if not self.file.skip_damaged:
            raise InputError(
                f"{self.file.path}, {place}: {problem}. Mend it, or set `skip_damaged: true` on "
                "the source to skip and count such places."
            )
        self.skipped += 1


def format_by_name(path: str) -> str | None:
    return _FORMATS.get(os.path.splitext(without_compression(path))[1].lower())


def describe_file(path: str, source: Source) -> DataFile:
    """Look at a file's first bytes, which say more than its name."""
    if "://" not in path and not os.path.isfile(path):
        raise InputError(f"{path} is not a regular file. Save the text to a file first.")
    try:
        with open_raw(path, source.token) as raw:
            head, size = raw.read(HEAD_BYTES), raw.seek(0, io.SEEK_END)
            if compression := compression_of(head):
                raw.seek(0)
                stream, head = unpacked(raw, compression), b""
                with suppress(*READ_ERRORS):  # reading it in earnest will name the damage
                    while len(head) < HEAD_BYTES and (piece := stream.read(4096)):
                        head += piece
    except OSError as error:
        raise InputError(f"{path} cannot be read: {first_line(error)}. Check the path.") from None
    refuse_placeholder(head, path, web_pages=".htm" not in path and ".xml" not in path)
    if kind := _NOT_TEXT.get(filetype.guess_extension(head)):
        raise InputError(f"{path} is {kind}. Unpack it, or save it as text.")
    by_content = "jsonl" if head.removeprefix(codecs.BOM_UTF8).startswith(b'{"') else "text"
    named = "parquet" if head[:4] == b"PAR1" else format_by_name(path)
    format_, encoding = source.format or named or by_content, encoding_of(head, source.encoding)
    options = (source.column, source.skip_damaged, source.token)
    return DataFile(path, size, format_, compression, encoding, *options)
