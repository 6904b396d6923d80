"""`embed`: a checkpoint in which the replaced rows mean the new tokens."""

from pathlib import Path

from tokengraft.errors import InputError
from tokengraft.files import OutputFolder, dump_json, locate, user_path
from tokengraft.files.manifest import MANIFEST, Manifest
from tokengraft.formats.changes import CHANGES
from tokengraft.formats.checkpoint import preview_checkpoint
from tokengraft.formats.loading import TOKENIZER_PATTERNS
from tokengraft.inputs.older_changes import with_revived
from tokengraft.model.adaptation import Embed, Steps, staged_model
from tokengraft.model.companions import RUN_FILES
from tokengraft.model.embedding import open_adapted, own_tokenizer
from tokengraft.model.initialise import METHODS
from tokengraft.progress import Progress
from tokengraft.reports.rows_card import update_card
from tokengraft.results import EmbedReport
from tokengraft.validate.own_loaders import check_widening_holds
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
    progress = progress or Progress()
    if method not in METHODS:
        raise InputError(f"'{method}' is no method. Use one of: {', '.join(METHODS)}.")
    with progress.stage("read"):
        source = locate(adapted, (*TOKENIZER_PATTERNS, CHANGES, MANIFEST, *RUN_FILES))
        if not source.is_dir():
            source = source.parent
        tokenizer, changes = open_adapted(source)
        paths = [*tokenizer.files, *(source / name for name in (CHANGES, *RUN_FILES))]
        files = {p.relative_to(source).as_posix(): p.read_bytes() for p in paths if p.is_file()}
        checkpoint = preview_checkpoint(model)
        if changes.host_pre_tokenizer or is_widened(tokenizer.vocabulary.pipeline):
            check_widening_holds(tokenizer, dump_json(checkpoint.config), checkpoint.name)
        host = own_tokenizer(checkpoint)
        if not changes.lists_revived and host.vocabulary.fingerprint == changes.host_fingerprint:
            files[CHANGES], changes = with_revived(files[CHANGES], host, tokenizer)
    target = OutputFolder(user_path(output), "embed", [checkpoint.folder, source], force)
    target.check()
    steps = Steps(embed=Embed(checkpoint, method, _is_repaired(source), host))
    with staged_model(target, files, steps, progress, (tokenizer, changes)) as staged:
        assert staged.embedded
        update_card(staged.folder, staged.embedded)
    return staged.embedded


def _is_repaired(folder: Path) -> bool:
    try:
        manifest = Manifest.read(folder / MANIFEST)
    except InputError:  # of a later release; changes.json has its own version
        return False
    return manifest is not None and "repair" in manifest.commands
