"""Opening a file, local or remote and packed or not, as a stream of bytes."""

import lzma
import re
from typing import IO, Any

import filetype
import pyarrow as pa

READ_ERRORS = (OSError, EOFError, lzma.LZMAError, pa.ArrowException)
_CODECS = {"gz": "gzip", "zst": "zstd", "bz2": "bz2", "xz": "xz"}


def compression_of(head: bytes) -> str | None:
    return _CODECS.get(filetype.guess_extension(head))


def without_compression(name: str) -> str:
    return re.sub(r"\.(gz|zstd?|bz2|xz)$", "", name, flags=re.IGNORECASE)


def open_raw(path: str, token: str | None = None) -> Any:
    if "://" not in path:
        return pa.OSFile(path)  # Arrow's own file is read and unpacked without the GIL
    import fsspec

    return fsspec.open(path, hf={"token": token}).open()


def unpacked(raw: IO[bytes], compression: str | None) -> Any:
    if compression == "xz":
        return lzma.open(raw)
    return pa.CompressedInputStream(raw, compression) if compression else raw
