"""A checkpoint in which the replaced rows mean the new tokens."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tokengraft.errors import InputError
from tokengraft.files import check_version, dump_json, read_json, read_limited, write_files
from tokengraft.formats.changes import CHANGES, Changes, read_changes
from tokengraft.formats.checkpoint import INDEX_ENDING, Checkpoint
from tokengraft.formats.loading import LoadedTokenizer, load_tokenizer
from tokengraft.formats.safetensors_file import (
    MAX_HEADER_BYTES,
    StoredTensor,
    copy_gathered,
    read_tensors,
)
from tokengraft.formats.side_files import SideFiles
from tokengraft.formats.stale_ids import mended_configs
from tokengraft.model.companions import Companions, carry_over, copy_files, sort_companions
from tokengraft.model.initialise import NewTokens, blend_for, new_rows, new_tokens
from tokengraft.model.resizing import Resizing, plan_resizing, resized_index
from tokengraft.model.token_tensors import is_copy, is_input, own_heads, token_tensors
from tokengraft.progress import Advance, Progress
from tokengraft.results import EmbedReport
from tokengraft.vocab import Vocabulary

EMBEDDING = "embedding.json"
EMBEDDING_VERSION = 1
_SPARE_BYTES = 256 << 20


@dataclass(frozen=True)
class HostModel:
    """A model that has passed every check that needs neither its weights nor the new tokenizer."""

    checkpoint: Checkpoint
    vocabulary: Vocabulary
    side_files: SideFiles
    tensors: list[StoredTensor]
    companions: Companions


@dataclass(frozen=True)
class Embedding:
    """All that is decided before weights are downloaded or anything is written."""

    host: HostModel
    changes: Changes
    tokens: NewTokens
    resizing: Resizing
    earlier: list[int]  # the rows that grafts before this one set, at their ids of now
    warnings: list[str]

    @property
    def growth(self) -> int:
        """In bytes."""
        origins = self.resizing.origins
        resized = [tensor for tensor in self.host.tensors if tensor.name in origins]
        return sum(t.with_rows(len(origins[t.name])).size - t.size for t in resized)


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
    ids = record.get("changed_ids", [])
    if not isinstance(ids, list) or any(type(index) is not int for index in ids):
        raise InputError(f"{folder / EMBEDDING}: changed_ids is damaged. Run `embed` again.")
    return record


def check_host_model(
    checkpoint: Checkpoint, fingerprint: str, adapted: str | None = None
) -> HostModel:
    """The model's own tokenizer must have the host's `fingerprint`."""
    try:  # one that `repair` mended may well be broken
        tokenizer = load_tokenizer(checkpoint.folder, broken_ok=True)
    except InputError as error:
        raise InputError(
            f"The model needs its tokenizer beside it, to show that it is the host's. {error}"
        ) from None
    vocabulary, record = tokenizer.vocabulary, read_embedding(checkpoint.folder)
    stale = record and vocabulary.fingerprint != record.get("fingerprint")
    if stale or (vocabulary.fingerprint == adapted != fingerprint):
        raise InputError(
            f"{checkpoint.name} has been embedded already. Start from the host's own model."
        )
    if vocabulary.fingerprint != fingerprint:
        raise InputError(
            f"The tokenizer of {checkpoint.name} is not the adapted one's host (fingerprint "
            f"{vocabulary.fingerprint[:12]}, not {fingerprint[:12]}). Adapt this model's own "
            "tokenizer."
        )
    tensors = token_tensors(checkpoint, vocabulary)
    companions = sort_companions(checkpoint, vocabulary, tensors)
    return HostModel(checkpoint, vocabulary, tokenizer.side_files, tensors, companions)


def check_space(checkpoint: Checkpoint, folder: Path, growth: int = 0) -> None:
    nearest = next(path for path in folder.absolute().parents if path.exists())
    needed, free = (
        checkpoint.size + growth + min(checkpoint.size, _SPARE_BYTES),
        shutil.disk_usage(nearest).free,
    )
    if free < needed:
        raise InputError(
            f"{nearest} has {free / 1e9:.2f} GB free, and the model needs {needed / 1e9:.2f} GB. "
            "Free some space, or choose another output."
        )


def plan_embedding(
    host: HostModel, adapted: Vocabulary, changes: Changes, repaired: bool = False
) -> Embedding:
    checkpoint, warnings = host.checkpoint, list[str]()
    size = min(len(host.vocabulary), *(tensor.rows for tensor in host.tensors))
    shrank = len(adapted) < len(host.vocabulary) and not repaired
    if shrank != bool(changes.id_map) or not all(0 <= i < len(adapted) for i in changes.pieces):
        raise InputError(f"{CHANGES} does not fit its tokenizer. Run `adapt` again.")
    if not all(0 <= piece < size for pieces in changes.pieces.values() for piece in pieces):
        raise InputError(
            f"{CHANGES} names ids that {checkpoint.name} has no rows for. Run `adapt` again."
        )
    names = [n for n in host.companions.carried if fnmatch(n, "*config*.json") and "/" not in n]
    checkpoint.fetch(names)
    configs = SideFiles({n: read_limited(checkpoint.folder / n, MAX_HEADER_BYTES) for n in names})
    if repaired:  # or else the ids that `repair` corrected would come back
        mended, warnings = mended_configs(host.side_files, host.vocabulary, adapted)
        configs = SideFiles({n: mended.files.get(n, data) for n, data in configs.files.items()})
        warnings += [
            f"`repair` gave '{token}' id {new}, and no row moved with it from id {old}. Check "
            "which of the two the model was trained with."
            for token, old in host.vocabulary.all_ids.items()
            if (new := adapted.all_ids.get(token, old)) != old
        ][:3]
    resizing = plan_resizing(checkpoint, host.tensors, configs, host.vocabulary, adapted, changes)
    before = read_embedding(checkpoint.folder).get("changed_ids", [])
    moved = [changes.id_map.get(i, -1) for i in before] if changes.id_map else before
    earlier = sorted({*moved, *changes.earlier} - {-1, *changes.pieces})
    tokens = new_tokens(changes.pieces, host.vocabulary, adapted, size)
    if unknown := sum(map(bool, tokens.unknown)):
        warnings.append(
            f"The host spells {unknown:,} of the new tokens as unknown, in whole or in part. Their "
            "rows differ, but mean nothing until they are trained."
        )
    if checkpoint.is_partial:
        warnings.append(
            f"The hub gave no list of the files of {checkpoint.name}, so only those in its cache "
            "were carried over."
        )
    return Embedding(host, changes, tokens, resizing, earlier, [*warnings, *resizing.warnings])


def write_embedded(
    plan: Embedding, method: str, staged: Path, output: Path, progress: Progress
) -> EmbedReport:
    """Put the model beside a staged tokenizer."""
    host, changes, ids = plan.host, plan.changes, plan.tokens.ids.tolist()
    host.checkpoint.fetch(host.companions.carried)
    checkpoint = host.checkpoint.with_weights()
    carry_over(checkpoint, host.companions.carried, staged)
    write_files(staged, plan.resizing.configs.files)
    with progress.stage("write weights", checkpoint.size) as advance:
        _write_weights(plan, checkpoint, method, staged, advance)
    record = {
        "format_version": EMBEDDING_VERSION,
        "host_fingerprint": changes.host_fingerprint,
        "fingerprint": changes.fingerprint,
        "method": method,
        "changed_ids": sorted(ids + plan.earlier),
        **({"earlier_ids": plan.earlier} if plan.earlier else {}),
    }
    write_files(staged, {EMBEDDING: dump_json(record)})
    first, warnings = host.tensors[0], list(plan.warnings)
    if set(host.side_files.chat_templates) - set(SideFiles.read(staged).chat_templates):
        warnings.append(
            f"The adapted tokenizer lacks the chat template of {checkpoint.name}, and so does the "
            "result. To keep it, adapt with this model as the host."
        )
    return EmbedReport(
        output=output,
        fingerprint=changes.fingerprint,
        method=method,
        rows=len(ids),
        tensors=[tensor.name for tensor in host.tensors],
        host_matrix_rows=first.rows,
        matrix_rows=len(plan.resizing.origins.get(first.name, range(first.rows))),
        unknown_rows=sum(map(bool, plan.tokens.unknown)),
        left_out=[name for name in host.companions.outdated if not (staged / name).exists()],
        warnings=warnings,
    )


def _write_weights(
    plan: Embedding, checkpoint: Checkpoint, method: str, staged: Path, advance: Advance
) -> None:
    """Pieces are always read from the host's files."""
    folder, tokens, origins = checkpoint.folder, plan.tokens, plan.resizing.origins
    tensors = [checkpoint.tensors[tensor.name] for tensor in plan.host.tensors]
    # A tied head is left out of the files, or stored as an equal copy that must stay equal.
    tied = all(is_copy(folder, t, tensors[0], len(tokens.lengths)) for t in own_heads(tensors))

    def set_rows(old: StoredTensor) -> None:
        new = next(tensor for tensor in read_tensors(staged / old.file) if tensor.name == old.name)
        blend = blend_for(method, predicts=tied or not is_input(old))
        read = partial(old.read_rows, folder)
        centre, spread = tokens.typical_row(read)
        for rows, values in new_rows(read, tokens, blend, centre, spread):
            new.write_rows(staged, tokens.ids[rows], values)
        if old.name in origins:  # an added token that had no row, and now lies among those that do
            rowless = np.setdiff1d(np.flatnonzero(origins[old.name] < 0), tokens.ids)
            new.write_rows(staged, rowless, np.tile(centre, (len(rowless), 1)))

    # The shards with rows to set are copied first, and patched while the others are copied.
    with ThreadPoolExecutor(2) as pool:
        jobs = []
        for name in sorted(checkpoint.files, key=lambda n: all(t.file != n for t in tensors)):
            own = [tensor for tensor in tensors if tensor.file == name]
            if origins and name.endswith(INDEX_ENDING):
                write_files(staged, {name: resized_index(checkpoint, name, origins)})
            elif any(tensor.name in origins for tensor in own):
                copy_gathered(folder / name, staged / name, origins)
            else:
                copy_files([name], folder, staged)
            advance(sum(t.size for t in checkpoint.tensors.values() if t.file == name))
            jobs += [pool.submit(set_rows, tensor) for tensor in own]
        for job in jobs:
            job.result()
