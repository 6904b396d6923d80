"""Several sources as one set of weighted chunks."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tokengraft.corpus.chunking import count_chunks
from tokengraft.corpus.count_files import read_head, read_metadata, totals
from tokengraft.corpus.counting import Counted, Resources, cached_sum, count_source
from tokengraft.corpus.shards import content_hash
from tokengraft.corpus.word_forms import listed_counts, wordfreq_counts
from tokengraft.corpus.word_lists import read_word_list
from tokengraft.errors import InputError
from tokengraft.progress import Progress
from tokengraft.recipe import Source
from tokengraft.recipe.paths import expand_all
from tokengraft.word_counts import WordCounts

# Learning takes some fifty bytes for each byte of distinct chunks.
MEMORY_PER_CHUNK_BYTE = 64
_MIXED_TOTAL = 1 << 44
_SMALL_SOURCE_BYTES = 200_000_000


@dataclass
class Inputs:
    """What a run has read, and what it has to say about that."""

    hashes: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CorpusReader:
    resources: Resources
    progress: Progress
    inputs: Inputs = field(default_factory=Inputs)
    _ahead: dict[Source, Future[Counted]] = field(default_factory=dict)
    _sizes: dict[Source, int] = field(default_factory=dict)

    def files(self, patterns: Sequence[str]) -> list[Path]:
        """The files that patterns match, noted as inputs."""
        paths = expand_all(patterns)
        self.inputs.hashes |= {str(p): content_hash(str(p), self.resources.cache) for p in paths}
        return paths

    def word_list(
        self, patterns: Sequence[str], encoding: str | None, column: str | None = None
    ) -> dict[str, float]:
        entries: dict[str, float] = {}
        for path in self.files(patterns):
            for word, count in read_word_list(path, encoding, column).items():
                entries[word] = entries.get(word, 0.0) + count
        return entries

    @contextmanager
    def counting_ahead(self, sources: Sequence[Source]) -> Iterator[None]:
        """Count small sources on the other cores while the block runs, for later calls to find.

        A large one waits its turn, so that a mistake that the block finds is reported at once.
        """
        with ThreadPoolExecutor(1) as pool:
            for source in sources:
                size = sum(path.stat().st_size for path in expand_all(source.files))
                if 0 < size < _SMALL_SOURCE_BYTES and not self.resources.scheduler:
                    self._ahead[source] = pool.submit(
                        count_source, source, self.resources, self.progress
                    )
            try:
                yield
            except BaseException:
                pool.shutdown(cancel_futures=True)
                raise

    def counts_file(self, source: Source) -> Counted:
        """The exact counts of running text or of stored counts."""
        if source.counts:
            paths = self.files(source.counts)
            hashes = {str(path): self.inputs.hashes[str(path)] for path in paths}
            identity = sorted(hashes.values())
            path, cached = cached_sum(identity, lambda _: paths, self.resources, self.progress)
            return Counted(path, hashes, cached)
        ahead = self._ahead.get(source)
        counted = ahead.result() if ahead else count_source(source, self.resources, self.progress)
        self.inputs.hashes |= counted.hashes
        if skipped := read_metadata(counted.path)["skipped"]:
            self.inputs.warnings.append(f"{source.label}: {skipped:,} damaged places were skipped.")
        return counted

    def mixture(self, sources: Sequence[Source]) -> WordCounts:
        """Sources weighted by their shares, or else by their sizes."""
        room = self.resources.memory // MEMORY_PER_CHUNK_BYTE
        read = [self._read(source, room, every_form=False) for source in sources]
        self._sizes.update(zip(sources, (size for _, size, _ in read), strict=True))
        if len(read) == 1:
            return read[0][0].head(room)
        shares = mixture_shares(sources, [size for _, size, _ in read])
        parts = [
            WordCounts(
                counts.chunks,
                np.ceil(counts.weights * (share * _MIXED_TOTAL / total)).astype(np.int64),
            )
            for (counts, _, total), share in zip(read, shares, strict=True)
        ]
        return WordCounts.added(parts).head(room)

    def in_full(self, source: Source) -> WordCounts:
        """Every chunk of a source, for text whose encoding must not change."""
        return self._read(source, self.resources.memory // 8, every_form=True)[0]

    def size_in_words(self, source: Source) -> int:
        """The size of a source that has been read."""
        return self._sizes[source]

    def _read(self, source: Source, room: int, every_form: bool) -> tuple[WordCounts, int, int]:
        """A source's chunks, its size in words, and its total weight before any were left out."""
        if source.wordfreq:
            counts, size = wordfreq_counts(source.wordfreq, every_form, source.min_frequency)
        elif source.frequencies:
            entries = self.word_list(source.frequencies, source.encoding, source.column)
            counts, size = listed_counts(entries, every_form)
        elif source.text:
            counts = count_chunks(source.text.encode())
            size = counts.total
        else:
            path = self.counts_file(source).path
            counts, (size, distinct) = read_head(path, room), totals(path)
            if len(counts) < distinct and every_form:
                raise InputError(
                    f"{source.label} has more distinct words than `memory` can guard. Raise "
                    "`memory`, or set a `limit` on it."
                )
            if len(counts) < distinct:
                self.inputs.warnings.append(
                    f"{source.label}: `memory` holds the {len(counts):,} most frequent of "
                    f"{distinct:,} distinct words, which are {counts.total / size:.1%} of the text."
                )
            if size:
                return counts, size, size
        if not len(counts):
            raise InputError(f"{source.label} holds no text. Name a source with some.")
        return counts, size, counts.total


def mixture_shares(sources: Sequence[Source], sizes: Sequence[int]) -> list[float]:
    """Each source's share: its own, or its part by size of what the others leave."""
    left = 1 - sum(source.share or 0 for source in sources)
    unshared = sum(size for source, size in zip(sources, sizes, strict=True) if not source.share)
    return [
        source.share or left * size / max(unshared, 1)
        for source, size in zip(sources, sizes, strict=True)
    ]
