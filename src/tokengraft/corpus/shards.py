"""A source as shards: pieces of files that can be read apart, on any machine."""

from dataclasses import dataclass, replace

from tokengraft.corpus.data_files import DataFile

SHARD_BYTES = 128 << 20


@dataclass(frozen=True)
class Shard:
    file: DataFile
    start: int = 0  # a shard of lines owns those that begin in its range of bytes
    end: int | None = None
    limit: int | None = None  # bytes of text

    @property
    def size(self) -> int:
        return (self.file.size if self.end is None else self.end) - self.start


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
