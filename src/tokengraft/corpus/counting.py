"""Counting a source into the cache: in parallel, in bounded memory, and resumably.

Each stretch of a shard is counted into a part file. A part appears whole or not at all, so an
interrupted count picks up at the first missing one.
"""

import hashlib
import json
import os
import shutil
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path

from tokengraft.cores import available_cores
from tokengraft.corpus.count_files import COUNTS_VERSION, add_up, count_part, read_metadata
from tokengraft.corpus.lines import BLOCK_BYTES
from tokengraft.corpus.reading import ShardText
from tokengraft.corpus.shards import Shard, content_hash, data_files, plan_shards
from tokengraft.errors import InputError, first_line
from tokengraft.formats.staging import staged_file
from tokengraft.progress import Advance, Progress, ignore_progress
from tokengraft.recipe import Source
from tokengraft.recipe.schema import DEFAULT_MEMORY

_BYTES_PER_WORKER = 120_000_000
_LONGEST_STRETCH = 64 << 20


def default_cache() -> Path:
    return Path(os.environ.get("TOKENGRAFT_CACHE") or user_cache_path("tokengraft"))


@dataclass(frozen=True)
class Resources:
    """What a run may use. Only `memory` can bear on its result."""

    memory: int = DEFAULT_MEMORY
    workers: int | None = None
    scheduler: str | None = None
    cache: Path = field(default_factory=default_cache)

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"workers is {self.workers}. Set it to 1 or more.")

    @property
    def threads(self) -> int:
        return max(1, min(self.workers or available_cores(), self.memory // _BYTES_PER_WORKER))

    @property
    def stretch(self) -> int:
        """Bytes of text per part. All-distinct text takes a dozen times that while it is summed."""
        return max(BLOCK_BYTES, min(_LONGEST_STRETCH, self.memory // (14 * self.threads)))


@dataclass(frozen=True)
class Counted:
    path: Path
    hashes: dict[str, str]
    cached: bool = False


def count_source(source: Source, resources: Resources, progress: Progress) -> Counted:
    """The counts file of running text, found in the cache by content and settings, or made."""
    files = data_files(source)
    shards = plan_shards(files, source.limit)
    with progress.stage("hash", sum(file.size for file in files)) as advance:
        hashes = {}
        for file in files:
            hashes[file.path] = content_hash(file.path, resources.cache)
            advance(file.size)
    identity = [
        (hashes[s.file.path], s.file.format, s.file.encoding, s.start, s.limit) for s in shards
    ]

    def fill(folder: Path) -> Sequence[Path]:
        with progress.stage("count", sum(shard.size for shard in shards)) as advance:
            if resources.scheduler:
                from tokengraft.corpus.cluster import count_on_cluster

                return count_on_cluster(shards, folder, resources, advance)
            return _count_here(shards, folder, resources, advance)

    path, cached = cached_sum(
        [identity, source.column, source.skip_damaged], fill, resources, progress
    )
    return Counted(path, hashes, cached)


def cached_sum(
    identity: object,
    fill: Callable[[Path], Sequence[Path]],
    resources: Resources,
    progress: Progress,
) -> tuple[Path, bool]:
    """The sum of the parts that `fill` makes, and whether the cache already held it."""
    key = hashlib.sha256(json.dumps([COUNTS_VERSION, identity]).encode()).hexdigest()[:32]
    result = resources.cache / "counts" / f"{key}.parquet"
    folder = result.with_suffix(".parts")
    try:
        result.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(result.with_suffix(".lock")):  # a second run waits here, then finds it done
            with suppress(InputError):
                read_metadata(result)
                return result, True
            folder.mkdir(exist_ok=True)
            parts = fill(folder)
            with progress.stage("add up"), staged_file(result) as staged:
                add_up(parts, staged, resources.memory, resources.threads)
            shutil.rmtree(folder)
    except OSError as error:
        raise InputError(
            f"The cache {resources.cache} cannot be written ({first_line(error)}). Free some "
            "space, or point TOKENGRAFT_CACHE elsewhere."
        ) from None
    return result, False


def _count_here(
    shards: Sequence[Shard], folder: Path, resources: Resources, advance: Advance
) -> list[Path]:
    stop = threading.Event()
    threads = resources.threads
    # With few shards, the cores that they leave idle count their stretches.
    helpers = -(-threads // len(shards))
    with ThreadPoolExecutor(threads) as pool:
        jobs = [
            pool.submit(
                count_shard, shard, folder / str(number), resources.stretch, helpers, advance, stop
            )
            for number, shard in sorted(enumerate(shards), key=lambda entry: -entry[1].size)
        ]
        try:
            return [part for job in as_completed(jobs) for part in job.result()]
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def count_shard(
    shard: Shard,
    stem: Path,
    size: int,
    threads: int = 1,
    advance: Advance = ignore_progress,
    stop: threading.Event | None = None,
) -> list[Path]:
    """Count each `size` bytes of a shard into a part file, unless an earlier run did."""

    def part(number: int) -> Path:
        return stem.with_name(f"{stem.name}-{size}-{number}.parquet")

    done = stem.with_name(f"{stem.name}-{size}.done")
    with suppress(OSError, ValueError):
        parts = [part(number) for number in range(int(done.read_text()))]
        if all(map(_is_whole, parts)):
            advance(shard.size)
            return parts
    text = ShardText(shard)

    def store(stretch: _Stretch) -> Path:
        path = part(stretch.number)
        if not _is_whole(path):
            with staged_file(path) as staged:
                count_part(stretch.blocks, staged, stretch.skipped)
        return path

    parts = list(_in_parallel(store, _stretches(text, size, advance, stop), threads))
    with staged_file(done) as staged:
        staged.write_text(str(len(parts)))
    return parts


class _Stretch(NamedTuple):
    number: int
    blocks: list[bytes]
    skipped: int


def _stretches(
    text: ShardText, size: int, advance: Advance, stop: threading.Event | None
) -> Iterator[_Stretch]:
    blocks: list[bytes] = []
    number = held = skipped = reported = 0
    for block in chain.from_iterable(map(_bounded, text)):
        if stop and stop.is_set():
            raise InterruptedError
        if held >= size:
            yield _Stretch(number, blocks, text.damage.skipped - skipped)
            number, blocks, held, skipped = number + 1, [], 0, text.damage.skipped
        blocks.append(block)
        held += len(block)
        advance(text.consumed - reported)
        reported = text.consumed
    yield _Stretch(number, blocks, text.damage.skipped - skipped)
    advance(text.shard.size - reported)


def _is_whole(part: Path) -> bool:
    with suppress(InputError):
        return part.exists() and bool(read_metadata(part))
    return False


def _bounded(block: bytes) -> Iterator[bytes]:
    """A block in pieces of ordinary size: one record of a table may be a gigabyte long."""
    start = 0
    while len(block) - start > 2 * BLOCK_BYTES:
        end = block.rfind(b" ", start + 1, start + BLOCK_BYTES)
        end = end if end > 0 else start + BLOCK_BYTES
        while block[end] & 0xC0 == 0x80:
            end -= 1
        yield block[start:end]
        start = end
    yield block[start:]


def _in_parallel(
    store: Callable[[_Stretch], Path], stretches: Iterable[_Stretch], threads: int
) -> Iterator[Path]:
    """Like `map`, reading only one stretch ahead of the threads."""
    if threads == 1:
        yield from map(store, stretches)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Path]] = deque()
        for stretch in stretches:
            if len(running) == threads:
                yield running.popleft().result()
            running.append(pool.submit(store, stretch))
        yield from (job.result() for job in running)
