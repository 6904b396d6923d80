"""A file of a corpus, and what it holds."""

import io
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from tokengraft.errors import InputError, first_line
from tokengraft.files import HEAD_BYTES, encoding_of, refuse_placeholder, undecodable
from tokengraft.files.remote import RemoteFile, without_query
from tokengraft.files.streams import (
    READ_ERRORS,
    binary_kind,
    compression_of,
    open_raw,
    open_zip,
    unpacked,
    without_compression,
)
from tokengraft.recipe import Source

OTHER_ENCODING = "Set `encoding: {}` beside it in the recipe, or save it as UTF-8."
_FORMATS = {
    ".txt": "text",
    **dict.fromkeys((".jsonl", ".jsonlines", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    ".parquet": "parquet",
    ".arrow": "arrow",
}
_NOT_TEXT = {
    "zip": "a zip archive or Office file",
    "pdf": "a PDF",
    "7z": "a 7z file",
    "tar": "a tar archive",
}
_RECORDS = re.compile(r'\{"|(\[\s*)?\{\s*"[^"\n]*"\s*:')
_DOCUMENT = re.compile(r'\s*(\[\s*[]{"]|\{\s*[\r\n])')


@dataclass(frozen=True)
class DataFile:
    path: str
    member: str | None = None  # of a zip archive
    token: str | None = field(default=None, repr=False)
    tag: str | None = None  # of a remote file: what its server says identifies the content
    seeks: bool = True  # false where a server only sends whole files
    size: int = 0
    format: str = "text"  # or `json`, for JSON that is not a record a line
    compression: str | None = None
    encoding: str = "utf-8"
    column: str | None = None
    skip_damaged: bool = False

    @property
    def name(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path

    @property
    def packed(self) -> bool:
        return self.compression is not None or self.format == "parquet"

    @property
    def splittable(self) -> bool:
        seekable = self.seeks and not (self.packed or self.member)
        return self.format in ("text", "jsonl") and seekable and self.encoding == "utf-8"

    def open(self, read_ahead: int = 0) -> Any:
        if self.member:
            return open_zip(self.path, self.token, self.tag).open(self.member)
        return open_raw(self.path, self.token, read_ahead)


@dataclass
class Damage:
    """Stops at a damaged place or, where the source asks for that, counts it and goes on."""

    file: DataFile
    skipped: int = 0

    def found(self, place: str, problem: str | Exception) -> None:
        if not self.file.skip_damaged:
            raise InputError(
                f"{self.file.name}, {place}: {problem}. Mend it, or set `skip_damaged: true` on "
                "the source to skip and count such places."
            )
        self.skipped += 1

    def on_line(self, line: int, problem: str | Exception) -> None:
        self.found(f"line {line:,}", problem)


def format_by_name(path: str) -> str | None:
    return _FORMATS.get(os.path.splitext(without_compression(without_query(path)))[1].lower())


def described(file: DataFile, source: Source) -> DataFile:
    """Look at a file's first bytes, which say more than its name."""
    head, size, compression, seeks = b"", file.size, None, True
    try:
        with file.open() as raw:
            size = size if file.member else raw.seek(0, io.SEEK_END)
            if isinstance(raw, RemoteFile):
                seeks = raw.can_jump()
            raw.seek(0)
            with suppress(*READ_ERRORS):  # reading it in earnest will name the damage
                head = raw.read(HEAD_BYTES)
                if compression := compression_of(head):
                    raw.seek(0)
                    stream, head = unpacked(raw, compression), b""
                    while len(head) < HEAD_BYTES and (piece := stream.read(4096)):
                        head += piece
    except (*READ_ERRORS, RuntimeError) as error:  # the last for an encrypted member
        raise InputError(f"{file.name} cannot be read: {first_line(error)}. Check it.") from None
    is_markup = ".htm" in file.name or ".xml" in file.name or source.format == "text"
    refuse_placeholder(head, file.name, web_pages=not is_markup)
    kind, encoding = binary_kind(head), encoding_of(head, source.encoding)
    if kind in _NOT_TEXT:
        raise InputError(f"{file.name} is {_NOT_TEXT[kind]}. Unpack it, or save it as text.")
    if source.skip_damaged and encoding == "utf-8" and not (kind or source.encoding):
        _refuse_other_encoding(file.name, head)
    start = head[:4096].decode(encoding, "replace").removeprefix("\ufeff")
    named = kind if kind in ("parquet", "arrow") else format_by_name(file.name)
    format_ = source.format or named or ("jsonl" if _RECORDS.match(start) else "text")
    return replace(
        file,
        size=size,
        seeks=seeks,
        format="json" if format_ == "jsonl" and _DOCUMENT.match(start) else format_,
        compression=compression,
        encoding=encoding,
        column=source.column,
        skip_damaged=source.skip_damaged,
    )


def _refuse_other_encoding(name: str, head: bytes) -> None:
    """`skip_damaged` is for stray lines. It must not skip a whole file that is not UTF-8."""
    numbered = [(n, line) for n, line in enumerate(head.splitlines(), 1) if not line.isascii()]
    lines = [line for _, line in numbered]
    if len(lines) >= 3 and all(line.decode(errors="ignore").encode() != line for line in lines[:3]):
        raise undecodable(name, numbered[0][0], b"\n".join(lines), OTHER_ENCODING)
