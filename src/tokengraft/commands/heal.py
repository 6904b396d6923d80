"""`heal`: train an embedded model's new rows on a corpus, within a budget, resumably."""

from collections.abc import Sequence
from pathlib import Path

from tokengraft.commands.shared.inputs import source_paths
from tokengraft.commands.shared.weights import rewrite_card
from tokengraft.errors import InputError
from tokengraft.files import OutputFolder
from tokengraft.formats.changes import CHANGES
from tokengraft.formats.checkpoint import preview_checkpoint
from tokengraft.model.causal import check_causal
from tokengraft.model.companions import RUN_FILES, copy_files, sort_companions
from tokengraft.model.embedding import EMBEDDING, check_space, open_adapted, read_embedding
from tokengraft.model.healing.run import add_to_rows, train_rows
from tokengraft.model.healing.state import Budget, state_path
from tokengraft.model.token_tensors import token_tensors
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
    checkpoint = preview_checkpoint(model)
    if not read_embedding(checkpoint.folder):
        raise InputError(
            f"{model} has no {EMBEDDING}. Name a folder that `tokengraft embed` wrote."
        )
    target = OutputFolder(folder, "heal", [checkpoint.folder, *source_paths(corpus)], force)
    target.check()
    check_space(checkpoint, folder)
    check_causal(checkpoint)
    records = [name for name in (CHANGES, EMBEDDING, *RUN_FILES) if name in checkpoint.listing]
    checkpoint.fetch(records)
    tokenizer, changes = open_adapted(checkpoint.folder, "embed")
    tensors = token_tensors(checkpoint, tokenizer.vocabulary)
    carried = sort_companions(checkpoint, tokenizer.vocabulary, tensors).carried
    checkpoint.fetch(carried)
    checkpoint = checkpoint.with_weights()
    changed, report = train_rows(
        checkpoint, tokenizer, changes, corpus, budget, device, folder, progress or Progress()
    )
    with target.staged() as staged:
        own = [path.relative_to(checkpoint.folder).as_posix() for path in tokenizer.files]
        copy_files({*own, *records, *carried, *checkpoint.files}, checkpoint.folder, staged)
        add_to_rows(checkpoint, tokenizer, changes, changed, staged)
        rewrite_card(staged, report)
    state_path(folder).unlink(missing_ok=True)
    return report
