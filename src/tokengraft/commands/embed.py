"""`embed`: a checkpoint in which the replaced rows mean the new tokens."""

from pathlib import Path

from tokengraft.errors import InputError
from tokengraft.files import OutputFolder, locate
from tokengraft.formats.changes import CHANGES
from tokengraft.formats.checkpoint import open_checkpoint
from tokengraft.formats.loading import TOKENIZER_PATTERNS
from tokengraft.model.embedding import (
    check_space,
    copy_files,
    model_tokenizer,
    open_adapted,
    token_tensors,
    write_embedded,
)
from tokengraft.model.initialise import METHODS
from tokengraft.progress import Progress
from tokengraft.results import EmbedReport


def embed(
    model: str | Path,
    adapted: str | Path,
    output: str | Path,
    *,
    method: str = "weighted",
    force: bool = False,
    progress: Progress | None = None,
) -> EmbedReport:
    """Copy the host's model, with new rows for the ids that an adapted tokenizer replaced."""
    folder, progress = Path(output), progress or Progress()
    if method not in METHODS:
        raise InputError(f"'{method}' is no method. Use one of: {', '.join(METHODS)}.")
    with progress.stage("read"):
        source = locate(adapted, (*TOKENIZER_PATTERNS, CHANGES))
        source = source if source.is_dir() else source.parent
        tokenizer, changes = open_adapted(source)
        files = tokenizer.files
        del tokenizer
        checkpoint = open_checkpoint(model)
        target = OutputFolder(folder, "embed", [checkpoint.folder, source], force)
        target.check()
        host = model_tokenizer(checkpoint, changes.host_fingerprint, changes.fingerprint)
    token_tensors(checkpoint, host)
    check_space(checkpoint, folder)
    with target.staged() as staged:
        copy_files([*files, source / CHANGES], source, staged)
        return write_embedded(checkpoint, host, changes, method, staged, folder, progress)
