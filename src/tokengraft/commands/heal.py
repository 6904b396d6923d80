"""`heal`: train an embedded model's new rows on a corpus, within a budget, resumably."""

from collections.abc import Sequence
from pathlib import Path

from tokengraft.commands.shared.inputs import source_paths
from tokengraft.errors import InputError
from tokengraft.files import OutputFolder
from tokengraft.formats.changes import CHANGES
from tokengraft.formats.checkpoint import open_checkpoint
from tokengraft.model.embedding import (
    EMBEDDING,
    check_space,
    copy_files,
    model_files,
    open_adapted,
    read_embedding,
)
from tokengraft.model.healing.run import add_to_rows, train_rows
from tokengraft.model.healing.state import Budget, state_path
from tokengraft.progress import Progress
from tokengraft.recipe import SourceInput, parse_sources
from tokengraft.results import HealReport


def heal(
    model: str | Path,
    sources: SourceInput | Sequence[SourceInput],
    output: str | Path,
    *,
    tokens: int | None = None,
    minutes: float | None = None,
    device: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> HealReport:
    """Train until `tokens` or `minutes` run out. An interrupted run resumes when called again."""
    folder, budget, corpus = Path(output), Budget(tokens, minutes), parse_sources(sources)
    checkpoint = open_checkpoint(model)
    if not read_embedding(checkpoint.folder):
        raise InputError(
            f"{model} has no {EMBEDDING}. Name a folder that `tokengraft embed` wrote."
        )
    target = OutputFolder(folder, "heal", [checkpoint.folder, *source_paths(corpus)], force)
    target.check()
    check_space(checkpoint, folder)
    tokenizer, changes = open_adapted(checkpoint.folder, "embed")
    changed, report = train_rows(
        checkpoint, tokenizer, changes, corpus, budget, device, folder, progress or Progress()
    )
    with target.staged() as staged:
        records = [checkpoint.folder / name for name in (CHANGES, EMBEDDING)]
        copy_files(
            [*tokenizer.files, *model_files(checkpoint), *records],
            checkpoint.folder,
            staged,
        )
        for name in checkpoint.files:
            checkpoint.copy_file(name, staged)
        add_to_rows(checkpoint, tokenizer, changes, changed, staged)
    state_path(folder).unlink(missing_ok=True)
    return report
