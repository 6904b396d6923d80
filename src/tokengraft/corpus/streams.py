"""Opening a data file, whatever its compression and encoding, as UTF-8 bytes."""

import codecs
import io
import lzma
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO, Any, cast

import pyarrow as pa

from tokengraft.errors import InputError, first_line
from tokengraft.recipe import Source
from tokengraft.text_encoding import (
    ENCODING_KEY,
    SNIFF_BYTES,
    detect_encoding,
    refuse_placeholder,
)

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ\0": "xz"}
_COMPRESSIONS |= {b"BZh%d" % level: "bz2" for level in range(1, 10)}
_PACKED_ENDINGS = (".gz", ".zst", ".zstd", ".xz", ".bz2")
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
    b"PK\x03\x04": "a zip archive or Office file",
    b"%PDF-": "a PDF",
    b"7z\xbc": "a 7z file",
}
READ_ERRORS = (OSError, EOFError, lzma.LZMAError, pa.ArrowException)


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
    stem, ending = os.path.splitext(path.lower())
    return _FORMATS.get(os.path.splitext(stem)[1] if ending in _PACKED_ENDINGS else ending)


def describe_file(path: str, source: Source) -> DataFile:
    """Look at a file's first bytes, which say more than its name."""
    file = DataFile(
        path, column=source.column, skip_damaged=source.skip_damaged, token=source.token
    )
    if "://" not in path and not os.path.isfile(path):
        raise InputError(f"{path} is not a regular file. Save the text to a file first.")
    try:
        with open_raw(file) as raw:
            head = raw.read(SNIFF_BYTES)
            size = raw.seek(0, io.SEEK_END)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {first_line(error)}. Check the path.") from None
    compression = next((v for k, v in _COMPRESSIONS.items() if head.startswith(k)), None)
    file = replace(file, size=size, compression=compression)
    if compression:
        head = _unpacked_head(file)
    refuse_placeholder(head, path, web_pages=".htm" not in path and ".xml" not in path)
    kind = next((name for magic, name in _NOT_TEXT.items() if head.startswith(magic)), None)
    if kind or head[257:262] == b"ustar":
        raise InputError(f"{path} is {kind or 'a tar archive'}. Unpack it, or save it as text.")
    by_content = "jsonl" if head.removeprefix(codecs.BOM_UTF8).startswith(b'{"') else "text"
    format_ = "parquet" if head[:4] == b"PAR1" else format_by_name(path) or by_content
    file = replace(file, format=source.format or format_)
    if file.format in ("parquet", "arrow"):
        return file
    return replace(file, encoding=detect_encoding(head, path, source.encoding, ENCODING_KEY))


def _unpacked_head(file: DataFile) -> bytes:
    head = b""
    try:
        with open_raw(file) as raw:
            stream = _unpacking(raw, file.compression)
            while len(head) < SNIFF_BYTES and (piece := stream.read(4096)):
                head += piece
    except READ_ERRORS:
        pass  # reading the file in earnest will name the damage
    return head


def open_raw(file: DataFile) -> IO[bytes]:
    if "://" not in file.path:
        # Arrow's own file lets an archive be unpacked without the GIL.
        return cast(IO[bytes], pa.OSFile(file.path)) if file.compression else open(file.path, "rb")
    from datasets import DownloadConfig
    from datasets.utils.file_utils import xopen

    stream: IO[bytes] = xopen(file.path, "rb", download_config=DownloadConfig(token=file.token))
    return stream


def _unpacking(raw: IO[bytes], compression: str | None) -> Any:
    if compression == "xz":
        return lzma.open(raw)
    return pa.CompressedInputStream(raw, compression) if compression else raw


class Utf8Stream:
    """A file's text as UTF-8. Bytes that its encoding forbids come out as invalid UTF-8."""

    def __init__(self, raw: IO[bytes], damage: Damage) -> None:
        self._raw, self._damage = raw, damage
        self._stream = _unpacking(raw, damage.file.compression)
        self._unpacked = 0
        self._broken = False
        encoding = damage.file.encoding
        decoder = codecs.getincrementaldecoder(encoding)
        self._decoder = None if encoding == "utf-8" else decoder("tokengraft.mark")

    def read(self, size: int) -> bytes:
        """About `size` bytes; none at the end."""
        pieces: list[bytes] = []
        wanted = self._unpacked + size
        try:
            # In small steps, so that little is lost before the break of a cut archive.
            while self._unpacked < wanted and not self._broken:
                piece = self._stream.read(min(wanted - self._unpacked, 1 << 20))
                if not piece:
                    break
                pieces.append(piece)
                self._unpacked += len(piece)
        except READ_ERRORS as error:
            self._broken = True
            if not self._damage.file.compression:
                raise InputError(f"{self._damage.file.path}: {first_line(error)}.") from None
            place = f"after {self._unpacked:,} unpacked bytes"
            self._damage.found(place, f"the archive is cut short or damaged ({first_line(error)})")
        data = b"".join(pieces)
        if self._decoder is None:
            return data
        text = self._decoder.decode(data, final=self._unpacked < wanted)
        return text.encode(errors="surrogatepass")

    @property
    def position(self) -> int:
        """How far into the file on disk the reading has come."""
        return self._raw.tell()


codecs.register_error("tokengraft.mark", lambda error: ("\ud800", error.end))


@contextmanager
def open_utf8(damage: Damage, start: int = 0) -> Iterator[Utf8Stream]:
    with open_raw(damage.file) as raw:
        if start:
            raw.seek(start)
        yield Utf8Stream(raw, damage)
