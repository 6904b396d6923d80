"""Sources as weighted chunks, alone or mixed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tokengraft.corpus.count_files import check_counts, read_facts, read_head, totals
from tokengraft.corpus.counting import Counted, cached_sum, count_source
from tokengraft.corpus.facts import Facts, sample_of
from tokengraft.corpus.notes import Notes, notes_on
from tokengraft.corpus.resources import Resources
from tokengraft.corpus.word_lists import read_word_list
from tokengraft.errors import InputError
from tokengraft.files import content_hash, expand_all
from tokengraft.files.paths import sort_out_all
from tokengraft.progress import Progress
from tokengraft.recipe import Source
from tokengraft.words.chunking import count_chunks
from tokengraft.words.counts import WordCounts
from tokengraft.words.forms import listed_counts, wordfreq_counts
from tokengraft.words.hygiene import entry_warnings
from tokengraft.words.wordfreq_lists import wordfreq_warnings

# Learning takes some fifty bytes for each byte of distinct chunks.
MEMORY_PER_CHUNK_BYTE = 64
_MIXED_TOTAL = 1 << 44


@dataclass(frozen=True, eq=False)
class Reading:
    counts: WordCounts
    notes: Notes
    words: Sequence[int]  # the size of each source
    total: int = 0  # of one source's weights, before any chunks were left out


@dataclass(frozen=True)
class CorpusReader:
    resources: Resources
    progress: Progress

    def files(self, patterns: Sequence[str]) -> tuple[list[Path], Notes]:
        paths = expand_all(patterns)
        return paths, Notes({str(p): content_hash(str(p), self.resources.cache) for p in paths})

    def word_list(
        self, patterns: Sequence[str], encoding: str | None, column: str | None = None
    ) -> tuple[dict[str, float], Notes]:
        (paths, notes), entries = self.files(patterns), dict[str, float]()
        for path in paths:
            for word, count in read_word_list(path, encoding, column).items():
                entries[word] = entries.get(word, 0.0) + count
        facts = Facts(records=len(entries), sample=sample_of(next(iter(entries)).encode()))
        left_out = list(map(str, sort_out_all(patterns)[1]))
        label = f"list: {', '.join(patterns)[:200]}"
        notes += Notes(warnings=[f"{label}: {warning}" for warning in entry_warnings(entries)])
        return entries, notes + notes_on(label, facts, len(paths), left_out)

    def counted(self, source: Source, loose: bool = False) -> Counted:
        """The exact counts of running text or of stored counts."""
        if not source.counts:
            return count_source(source, self.resources, self.progress, loose)
        paths, notes = self.files(source.counts)
        identity = sorted(notes.hashes.values())
        parts, cached = cached_sum(
            identity, lambda _: list(map(check_counts, paths)), self.resources, self.progress
        )
        left_out = list(map(str, sort_out_all(source.counts)[1]))
        said = notes_on(source.label, read_facts(parts), len(paths), left_out)
        return Counted(parts, notes + Notes(sources=said.sources), cached)

    def mixture(self, sources: Sequence[Source]) -> Reading:
        """Sources weighted by their shares, or else by their sizes."""
        room = self.resources.memory // MEMORY_PER_CHUNK_BYTE
        read = [self._read(source, room, False, loose=len(sources) == 1) for source in sources]
        sizes, counts = [each.words[0] for each in read], read[0].counts
        if len(read) > 1:
            parts = [
                replace(r.counts, weights=np.ceil(r.counts.weights * (s * _MIXED_TOTAL / r.total)))
                for r, s in zip(read, mixture_shares(sources, sizes), strict=True)
            ]
            counts = WordCounts.added(parts)
        return Reading(counts.head(room), sum((each.notes for each in read), Notes()), sizes)

    def in_full(self, source: Source) -> Reading:
        """Every chunk of a source, for text whose encoding must not change."""
        return self._read(source, self.resources.memory // 8, every_form=True, loose=False)

    def _read(self, source: Source, room: int, every_form: bool, loose: bool) -> Reading:
        """`loose` says that the order of the chunks does not matter."""
        notes, total = Notes(), None
        if source.wordfreq:
            counts, size = wordfreq_counts(source.wordfreq, every_form, source.min_frequency)
            notes = notes_on(source.label, Facts())
            notes += Notes(warnings=wordfreq_warnings(source.wordfreq, every_form))
        elif source.frequencies:
            entries, notes = self.word_list(source.frequencies, source.encoding, source.column)
            counts, size = listed_counts(entries, every_form)
        elif source.text:
            counts = count_chunks([source.text.encode()])
            size, notes = counts.total, inline_notes(source.text)
        else:
            counted = self.counted(source, loose)
            heads = [read_head(part, room) for part in counted.parts]
            counts = WordCounts.added(heads) if len(heads) > 1 else heads[0]
            size, distinct = np.sum(list(map(totals, counted.parts)), axis=0).tolist()
            if loose and (counts.total < size or len(counts.head(room)) < len(counts)):
                return self._read(source, room, every_form, loose=False)
            notes, total = counted.notes, size
            if counts.total < size and every_form:
                raise InputError(
                    f"{source.label} has more distinct words than `memory` can guard. Raise "
                    "`memory`, or set a `limit` on it."
                )
            if counts.total < size:
                cut = (
                    f"{source.label}: `memory` holds the {len(counts):,} most frequent of "
                    f"{distinct:,} distinct words, which are {counts.total / size:.1%} of the text."
                )
                notes += Notes(warnings=[cut])
        if not len(counts):
            raise InputError(f"{source.label} holds no text. Name a source with some.")
        return Reading(counts, notes, [size], total or counts.total)


def inline_notes(text: str) -> Notes:
    return notes_on("text", Facts(records=len(text.splitlines()), sample=sample_of(text.encode())))


def mixture_shares(sources: Sequence[Source], sizes: Sequence[int]) -> list[float]:
    """Each source's share: its own, or its part by size of what the others leave."""
    left = 1 - sum(source.share or 0 for source in sources)
    unshared = sum(size for source, size in zip(sources, sizes, strict=True) if not source.share)
    return [
        source.share or left * size / max(unshared, 1)
        for source, size in zip(sources, sizes, strict=True)
    ]
