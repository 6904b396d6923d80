"""A checkpoint in which the replaced rows mean the new tokens."""

import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tokengraft.arrays import Ragged
from tokengraft.errors import InputError
from tokengraft.files import check_version, dump_json, read_json, write_files
from tokengraft.formats.changes import CHANGES, Changes, read_changes
from tokengraft.formats.checkpoint import Checkpoint, Tensor
from tokengraft.formats.loading import LoadedTokenizer, load_tokenizer
from tokengraft.model.initialise import blend_for, new_rows
from tokengraft.progress import Progress
from tokengraft.results import EmbedReport
from tokengraft.vocab import Vocabulary

EMBEDDING = "embedding.json"
EMBEDDING_VERSION = 1
_MODEL_FILES = ("config.json", "generation_config.json", "*processor_config.json", "LICENSE*")
_SPARE_BYTES = 256 << 20


def open_adapted(folder: Path, made_by: str = "adapt") -> tuple[LoadedTokenizer, Changes]:
    changes, tokenizer = read_changes(folder), load_tokenizer(folder)
    if tokenizer.vocabulary.fingerprint != changes.fingerprint:
        raise InputError(
            f"{folder}: the tokenizer was edited after {CHANGES} was written. Run `{made_by}` "
            "again."
        )
    return tokenizer, changes


def read_embedding(folder: Path) -> dict[str, Any]:
    """The record that `embed` left in a folder, or nothing."""
    record = read_json(folder / EMBEDDING, 256 << 20) if (folder / EMBEDDING).is_file() else {}
    check_version(record, folder / EMBEDDING, EMBEDDING_VERSION)
    return record


def copy_files(paths: Iterable[Path], source: Path, folder: Path) -> None:
    write_files(folder, {str(path.relative_to(source)): path.read_bytes() for path in paths})


def model_files(checkpoint: Checkpoint) -> list[Path]:
    return [
        path
        for pattern in _MODEL_FILES
        for path in checkpoint.folder.glob(pattern)
        if path.is_file()
    ]


def model_tokenizer(checkpoint: Checkpoint, host: str, adapted: str | None = None) -> Vocabulary:
    """The model's own vocabulary, which must have the host's fingerprint."""
    try:
        vocabulary = load_tokenizer(checkpoint.folder).vocabulary
    except InputError as error:
        raise InputError(
            f"The model needs its tokenizer beside it, to show that it is the host's. {error}"
        ) from None
    record = read_embedding(checkpoint.folder)
    stale = record and vocabulary.fingerprint not in record.values()
    if stale or (vocabulary.fingerprint == adapted != host):
        raise InputError(
            f"{checkpoint.name} has been embedded already. Start from the host's own model."
        )
    if vocabulary.fingerprint != host:
        raise InputError(
            f"The tokenizer of {checkpoint.name} is not the adapted one's host (fingerprint "
            f"{vocabulary.fingerprint[:12]}, not {host[:12]}). Adapt this model's own tokenizer."
        )
    return vocabulary


def token_tensors(checkpoint: Checkpoint, vocabulary: Vocabulary) -> list[Tensor]:
    # Added tokens at the very end may have no rows, as Gemma's image token has none in text models.
    specials = vocabulary.special_ids
    return checkpoint.vocabulary_tensors(
        max(i for i in vocabulary.ids.values() if i not in specials) + 1
    )


def check_space(checkpoint: Checkpoint, folder: Path) -> None:
    nearest = next(path for path in folder.absolute().parents if path.exists())
    needed, free = (
        checkpoint.size + min(checkpoint.size, _SPARE_BYTES),
        shutil.disk_usage(nearest).free,
    )
    if free < needed:
        raise InputError(
            f"{nearest} has {free / 1e9:.2f} GB free, and the model needs {needed / 1e9:.2f} GB. "
            "Free some space, or choose another output."
        )


def write_embedded(
    checkpoint: Checkpoint,
    host: Vocabulary,
    changes: Changes,
    method: str,
    staged: Path,
    output: Path,
    progress: Progress,
) -> EmbedReport:
    """Put the weights beside a staged tokenizer. Pieces are always read from the host's files."""
    if changes.size:
        raise InputError("`embed` cannot follow another `size` yet.")
    tensors = token_tensors(checkpoint, host)
    size = min(len(host), *(tensor.rows for tensor in tensors))
    ids = np.array(sorted(changes.pieces), dtype=np.int64)
    pieces = Ragged.of_ids([changes.pieces[index] for index in ids.tolist()])
    if not all(0 <= n.min(initial=0) <= n.max(initial=0) < size for n in (ids, pieces.values)):
        raise InputError(
            f"{CHANGES} names ids that {checkpoint.name} has no rows for. Run `adapt` again."
        )
    lengths = np.array([len(text or b"?") for text in host.texts[:size]])
    lengths[[token for token in host.reserved if token < size]] = 1

    copy_files(model_files(checkpoint), checkpoint.folder, staged)
    tied = _is_tied(checkpoint, tensors, size)

    def set_rows(tensor: Tensor) -> None:
        blend = blend_for(method, predicts=tied or not tensor.is_input)
        read = partial(tensor.read_rows, checkpoint.folder)
        for rows, values in new_rows(read, tensor.width, pieces, lengths, blend):
            tensor.write_rows(staged, ids[rows], values)

    # The shards with rows to set are copied first, and patched while the others are copied.
    names = sorted(checkpoint.files, key=lambda name: all(t.file != name for t in tensors))
    with progress.stage("write weights", checkpoint.size) as advance, ThreadPoolExecutor(2) as pool:
        jobs = []
        for name in names:
            advance(checkpoint.copy_file(name, staged))
            jobs += [pool.submit(set_rows, t) for t in tensors if t.file == name and len(ids)]
        for job in jobs:
            job.result()
    record = {
        "format_version": EMBEDDING_VERSION,
        "host_fingerprint": changes.host_fingerprint,
        "fingerprint": changes.fingerprint,
        "method": method,
        "changed_ids": ids.tolist(),
    }
    write_files(staged, {EMBEDDING: dump_json(record)})
    names = [tensor.name for tensor in tensors]
    return EmbedReport(
        output=output, fingerprint=changes.fingerprint, method=method, rows=len(ids), tensors=names
    )


def _is_tied(checkpoint: Checkpoint, tensors: list[Tensor], size: int) -> bool:
    """A tied head is left out of the files, or stored as an equal copy that must stay equal."""
    heads = [tensor for tensor in tensors if not tensor.is_input and tensor.width > 1]
    rows = np.unique(np.linspace(0, size - 1, 16).astype(int))
    embedding = tensors[0].read_rows(checkpoint.folder, rows)
    return all(np.array_equal(head.read_rows(checkpoint.folder, rows), embedding) for head in heads)
