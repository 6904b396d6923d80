"""Counting a source into the cache: in parallel, in bounded memory, and resumably."""

import hashlib
import json
import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from tokengraft.corpus.cluster import count_on_cluster
from tokengraft.corpus.count_files import COUNTS_VERSION, add_up, is_whole, read_metadata
from tokengraft.corpus.notes import Notes
from tokengraft.corpus.parts import count_shard
from tokengraft.corpus.resources import Resources
from tokengraft.corpus.shards import Shard, plan_shards
from tokengraft.corpus.sources import data_files
from tokengraft.errors import InputError, first_line
from tokengraft.files import content_hash, staged_file
from tokengraft.progress import Advance, Progress
from tokengraft.recipe import Source

_SMALL_PARTS_BYTES = 64 << 20


@dataclass(frozen=True)
class Counted:
    parts: Sequence[Path]  # one counts file or, where `loose` allowed that, parts to be added
    notes: Notes
    cached: bool = False


def count_source(source: Source, resources: Resources, progress: Progress, loose: bool) -> Counted:
    """The counts file of running text, found in the cache by content and settings, or made."""
    files = data_files(source)
    shards = plan_shards(files, source.limit)
    if source.texts:  # what a program holds leaves no trace in the cache
        resources = replace(resources, cache=Path(files[0].path).parent, scheduler=None)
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
                return count_on_cluster(shards, folder, resources, advance)
            return _count_here(shards, folder, resources, advance)

    parts, cached = cached_sum(
        [identity, source.column, source.skip_damaged], fill, resources, progress, loose
    )
    skipped = sum(read_metadata(part)["skipped"] for part in parts)
    warnings = [f"{source.label}: {skipped:,} damaged places were skipped."] * bool(skipped)
    named = {source.label: hashes[files[0].path]} if source.texts else hashes
    return Counted(parts, Notes(named, warnings), cached)


def cached_sum(
    identity: object,
    fill: Callable[[Path], Sequence[Path]],
    resources: Resources,
    progress: Progress,
    loose: bool = False,
) -> tuple[Sequence[Path], bool]:
    """The sum of the parts that `fill` makes, and whether the cache already held it.

    Sorting a sum takes as long as counting, so with `loose` a few small parts come as they are.
    """
    key = hashlib.sha256(json.dumps([COUNTS_VERSION, identity]).encode()).hexdigest()[:32]
    result = resources.cache / "counts" / f"{key}.parquet"
    folder = result.with_suffix(".parts")
    try:
        result.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(result.with_suffix(".lock")):  # a second run waits here, then finds it done
            if is_whole(result):
                return [result], True
            folder.mkdir(exist_ok=True)
            parts = sorted(fill(folder))
            size = sum(part.stat().st_size for part in parts)
            if loose and size < min(_SMALL_PARTS_BYTES, resources.memory // 32):
                return parts, False
            with progress.stage("add up"), staged_file(result) as staged:
                add_up(parts, staged, resources.memory, resources.threads)
            if size >= _SMALL_PARTS_BYTES:  # another run may be reading small ones
                shutil.rmtree(folder)
    except OSError as error:
        raise InputError(
            f"The cache {resources.cache} cannot be written ({first_line(error)}). Free some "
            "space, or point TOKENGRAFT_CACHE elsewhere."
        ) from None
    return [result], False


def _count_here(
    shards: Sequence[Shard], folder: Path, resources: Resources, advance: Advance
) -> list[Path]:
    stop = threading.Event()

    def advance_or_stop(amount: float) -> None:
        if stop.is_set():
            raise InterruptedError
        advance(amount)

    with ThreadPoolExecutor(resources.threads) as pool:
        jobs = [
            pool.submit(count_shard, shard, folder / str(n), resources.stretch, advance_or_stop)
            for n, shard in sorted(enumerate(shards), key=lambda entry: -entry[1].size)
        ]
        try:
            return [part for job in as_completed(jobs) for part in job.result()]
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
