"""`count`: a corpus as stored counts, for recipes to name."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from tokengraft.commands.shared.inputs import source_paths
from tokengraft.corpus.count_files import (
    add_up,
    is_whole,
    read_facts,
    read_head,
    totals,
    write_part,
)
from tokengraft.corpus.facts import Facts
from tokengraft.corpus.mixture import CorpusReader, inline_notes
from tokengraft.corpus.notes import Notes
from tokengraft.corpus.resources import Resources
from tokengraft.errors import InputError
from tokengraft.files import OutputFile
from tokengraft.progress import Progress
from tokengraft.recipe import SourceInput, parse_sources
from tokengraft.recipe.values import DEFAULT_MEMORY, parse_memory
from tokengraft.results import CountReport
from tokengraft.words.chunking import count_chunks
from tokengraft.words.hygiene import spelling_warnings


def count(
    sources: SourceInput | Sequence[SourceInput],
    output: str | Path,
    *,
    memory: int | str = DEFAULT_MEMORY,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> CountReport:
    """Count running text, add any stored counts, and write the exact sum as Parquet."""
    checked, target, progress = parse_sources(sources), Path(output), progress or Progress()
    for source in checked:
        if source.wordfreq or source.frequencies or source.share:
            raise InputError(f"{source.label}: only text and counts add up. Mix lists in a recipe.")
    if not checked:
        raise InputError("There is nothing to count. Name files, counts or a data set.")
    # The first release kept no record beside its counts, but they say what they are.
    no_counts = "exists and holds no counts"
    file = OutputFile(
        target, "count", source_paths(checked), force, lambda p: None if is_whole(p) else no_counts
    )
    file.check()
    resources = Resources(parse_memory(memory), workers, scheduler)
    reader = CorpusReader(resources, progress)
    counted = [reader.counted(source) for source in checked if not source.text]
    parts = [each.parts[0] for each in counted]
    notes = sum((each.notes for each in counted), Notes())
    with file.staged() as staged:
        if inline := "\n".join(source.text for source in checked if source.text):
            parts.append(staged.with_name("inline.parquet"))
            write_part(count_chunks([inline.encode()]), parts[-1], Facts())
            notes += inline_notes(inline)
        if len(parts) == 1 and not inline:
            shutil.copyfile(parts[0], staged)
        else:
            with progress.stage("add up"):
                add_up(parts, staged, resources.memory, resources.threads)
        words, distinct = totals(staged)
        if not words:
            raise InputError(f"{checked[0].label} holds no text. Name a source with some.")
    return CountReport(
        output=target,
        words=words,
        distinct=distinct,
        skipped=read_facts([target]).skipped,
        cached=bool(counted) and all(each.cached for each in counted),
        seconds=progress.seconds,
        sources=list(notes.sources),
        warnings=[*notes.warnings, *spelling_warnings(read_head(target, 1 << 24))],
    )
