"""`heal`: train an embedded model's new rows on a corpus, within a budget, resumably."""

from collections.abc import Sequence
from pathlib import Path

from tokengraft.commands.shared.inputs import local_paths, source_paths
from tokengraft.commands.shared.weights import rewrite_card
from tokengraft.errors import InputError
from tokengraft.files import OutputFolder
from tokengraft.formats.changes import CHANGES
from tokengraft.formats.checkpoint import preview_checkpoint
from tokengraft.model.companions import RUN_FILES, copy_files, sort_companions
from tokengraft.model.embedding import EMBEDDING, check_space, open_adapted, read_embedding
from tokengraft.model.healing.job import Options
from tokengraft.model.healing.run import train_rows
from tokengraft.model.healing.saving import write_healed
from tokengraft.model.healing.state import Budget, drop_state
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
    loss: str = "auto",
    rows: str = "new",
    untie: bool = False,
    host: str | Path | None = None,
    device: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> HealReport:
    """Train until `tokens` or `minutes` run out. An interrupted run resumes when called again.

    `loss` is auto, distil or next-token. `rows="script"` also trains the surviving tokens of the
    new ones' scripts, and `untie` gives a tied model its own head. `host` names the model that
    `embed` took, as the teacher of tokens whose pieces were pruned.
    """
    options = Options(loss, rows, untie, str(host) if host else None)
    folder, budget, corpus = Path(output), Budget(tokens, minutes), parse_sources(sources)
    checkpoint = preview_checkpoint(model)
    if not read_embedding(checkpoint.folder):
        raise InputError(
            f"{model} has no {EMBEDDING}. Name a folder that `tokengraft embed` wrote."
        )
    target = OutputFolder(
        folder, "heal", [checkpoint.folder, *source_paths(corpus), *local_paths([host])], force
    )
    target.check()
    options.check(checkpoint)
    records = [name for name in (CHANGES, EMBEDDING, *RUN_FILES) if name in checkpoint.listing]
    checkpoint.fetch(records)
    tokenizer, changes = open_adapted(checkpoint.folder, "embed")
    tensors = token_tensors(checkpoint, tokenizer.vocabulary)
    check_space(checkpoint, folder, 2 * tensors[0].size * untie)
    carried = sort_companions(checkpoint, tokenizer.vocabulary, tensors).carried
    checkpoint.fetch(carried)
    checkpoint = checkpoint.with_weights()
    healed, report = train_rows(
        checkpoint,
        tokenizer,
        changes,
        corpus,
        budget,
        options,
        device,
        folder,
        progress or Progress(),
    )
    with target.staged() as staged:
        own = [path.relative_to(checkpoint.folder).as_posix() for path in tokenizer.files]
        copy_files({*own, *records, *carried, *checkpoint.files}, checkpoint.folder, staged)
        write_healed(checkpoint, tokenizer.vocabulary, healed, staged)
        rewrite_card(staged, report)
    drop_state(folder)
    return report
