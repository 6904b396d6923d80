"""`embed`: a checkpoint in which the replaced rows mean the new tokens."""

from pathlib import Path

from tokengraft.commands.shared.loaders import check_widening_holds
from tokengraft.commands.shared.weights import rewrite_card
from tokengraft.errors import InputError
from tokengraft.files import OutputFolder, dump_json, locate
from tokengraft.files.manifest import MANIFEST, Manifest
from tokengraft.formats.changes import CHANGES
from tokengraft.formats.checkpoint import preview_checkpoint
from tokengraft.formats.loading import TOKENIZER_PATTERNS
from tokengraft.model.companions import RUN_FILES, copy_files
from tokengraft.model.embedding import (
    check_host,
    check_space,
    open_adapted,
    plan_embedding,
    write_embedded,
)
from tokengraft.model.initialise import METHODS
from tokengraft.progress import Progress
from tokengraft.results import EmbedReport
from tokengraft.vocab import is_widened


def embed(
    model: str | Path,
    adapted: str | Path,
    output: str | Path,
    *,
    method: str = "weighted",
    force: bool = False,
    progress: Progress | None = None,
) -> EmbedReport:
    """Copy the host's model, with a row for each id of an adapted tokenizer."""
    folder, progress = Path(output), progress or Progress()
    if method not in METHODS:
        raise InputError(f"'{method}' is no method. Use one of: {', '.join(METHODS)}.")
    with progress.stage("read"):
        source = locate(adapted, (*TOKENIZER_PATTERNS, CHANGES, MANIFEST, *RUN_FILES))
        source = source if source.is_dir() else source.parent
        tokenizer, changes = open_adapted(source)
        names = [path.relative_to(source).as_posix() for path in tokenizer.files]
        names += [name for name in (CHANGES, *RUN_FILES) if (source / name).is_file()]
        vocabulary, checkpoint = tokenizer.vocabulary, preview_checkpoint(model)
        if is_widened(vocabulary.pipeline):
            check_widening_holds(tokenizer, dump_json(checkpoint.config), checkpoint.name)
        del tokenizer
        target = OutputFolder(folder, "embed", [checkpoint.folder, source], force)
        target.check()
        host = check_host(checkpoint, changes.host_fingerprint, changes.fingerprint)
        repaired = _is_repaired(source)
        plan = plan_embedding(host, vocabulary, changes, repaired)
        del vocabulary
    check_space(checkpoint, folder, plan.growth)
    with target.staged() as staged:
        copy_files(names, source, staged)
        report = write_embedded(plan, method, staged, folder, progress)
        rewrite_card(staged, report)
    return report


def _is_repaired(folder: Path) -> bool:
    try:
        manifest = Manifest.read(folder / MANIFEST)
    except InputError:  # of a later release; changes.json has its own version
        return False
    return manifest is not None and "repair" in manifest.commands
