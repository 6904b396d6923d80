"""Files of the cache carry a checksum, so that one damaged anywhere is made again."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokengraft.files import staged_file


@contextmanager
def checksummed_file(path: Path) -> Iterator[Path]:
    with staged_file(path) as staged:
        yield staged
        path.with_suffix(".seal").write_bytes(_checksum(staged))


def has_valid_checksum(path: Path) -> bool:
    try:
        return path.with_suffix(".seal").read_bytes() == _checksum(path)
    except OSError:
        return False


def _checksum(path: Path) -> bytes:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    return b"%08x" % checksum
