"""A source as shards: pieces of files that can be read apart, on any machine."""

import hashlib
import json
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tokengraft.corpus.hub_datasets import dataset_files
from tokengraft.corpus.streams import DataFile, describe_file
from tokengraft.formats.staging import staged_file
from tokengraft.recipe import Source
from tokengraft.recipe.paths import expand_all

SHARD_BYTES = 128 << 20
_SETTLED_SECONDS = 2  # a file changed more lately could change again within its time stamp


@dataclass(frozen=True)
class Shard:
    file: DataFile
    start: int = 0  # a shard of lines owns those that begin in its range of bytes
    end: int | None = None
    limit: int | None = None  # bytes of text

    @property
    def size(self) -> int:
        return (self.file.size if self.end is None else self.end) - self.start


def data_files(source: Source) -> list[DataFile]:
    paths = dataset_files(source) if source.dataset else map(str, expand_all(source.files))
    return [describe_file(path, source) for path in paths]


def plan_shards(files: list[DataFile], limit: int | None) -> list[Shard]:
    """Cut plain files into ranges, and spread a limit over all shards by their size."""
    shards = []
    for file in files:
        if file.splittable and file.size > SHARD_BYTES:
            starts = range(0, file.size, SHARD_BYTES)
            shards += [Shard(file, start, min(start + SHARD_BYTES, file.size)) for start in starts]
        else:
            shards.append(Shard(file))
    if limit is None:
        return shards
    # Packed files hold about four times their size in text.
    sizes = [shard.size * (4 if shard.file.packed else 1) for shard in shards]
    if sum(sizes) <= limit and not any(file.packed for file in files):
        return shards
    total = max(sum(sizes), 1)
    return [
        replace(shard, limit=max(1, limit * size // total))
        for shard, size in zip(shards, sizes, strict=True)
    ]


def content_hash(path: str, cache: Path) -> str:
    """A file's SHA-256, remembered until the file changes. A hub path names its commit."""
    if "://" in path:
        return hashlib.sha256(path.encode()).hexdigest()
    status = Path(path).stat()
    stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    memo = cache / "hashes" / hashlib.sha256(Path(path).resolve().as_uri().encode()).hexdigest()
    with suppress(OSError, ValueError):
        known_stamp, known_hash = json.loads(memo.read_bytes())
        if known_stamp == stamp:
            return str(known_hash)
    settled = time.time() - status.st_ctime > _SETTLED_SECONDS
    hasher = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 24):  # large, so that it seldom waits for the GIL
            hasher.update(block)
    digest = hasher.hexdigest()
    if settled and status.st_size > 1 << 20:
        with staged_file(memo) as staged:
            staged.write_text(json.dumps([stamp, digest]))
    return digest
