"""`repair`: mend a tokenizer's structure and revive its dead tokens, with no change of ids."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tokengraft.corpus.reading import read_held_out
from tokengraft.corpus.sources import source_paths
from tokengraft.files import OutputFolder, user_path, write_files
from tokengraft.formats.loading import TokenizerInput, tokenizer_paths
from tokengraft.measure.probe import PROBE
from tokengraft.progress import Progress
from tokengraft.recipe import SourceInput, parse_sources
from tokengraft.repairs.repairing import repair_tokenizer
from tokengraft.results import RepairReport
from tokengraft.validate.structure import open_subject


def repair(
    tokenizer: TokenizerInput,
    output: str | Path | None = None,
    *,
    text: Sequence[SourceInput] = (),
    pattern: str | None = None,
    grow: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> RepairReport:
    """Mend the structure, and append the merges that dead tokens lack.

    `grow` lets bridges take new ids. Without `output`, only say what would change.
    """
    progress = progress or Progress()
    sources = parse_sources(text)
    texts = {held.name: held.lines for held in read_held_out(sources)} or PROBE
    with progress.stage("read"):
        subject = open_subject(tokenizer, pattern)
    if not output:
        return repair_tokenizer(subject, texts, grow, progress)[1]

    inputs = source_paths(sources) + tokenizer_paths(subject.tokenizer)
    target = OutputFolder(user_path(output), "repair", inputs, force)
    target.check()
    files, report = repair_tokenizer(subject, texts, grow, progress)
    with target.staged() as staged:
        write_files(staged, files)
    return replace(report, output=target.path)
