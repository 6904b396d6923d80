"""A healing run from a checkpoint and a corpus to trained rows and a report."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tokengraft.errors import InputError, require_torch
from tokengraft.formats.changes import Changes
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.model.healing.job import Job, Options, plan_job
from tokengraft.model.healing.saving import HealedRows
from tokengraft.model.healing.state import Budget, StateFile, state_paths
from tokengraft.model.healing.text import check_corpus, training_lines
from tokengraft.model.kinds import model_kind
from tokengraft.model.token_tensors import token_tensors
from tokengraft.progress import Progress
from tokengraft.recipe import Source
from tokengraft.results import HealReport

if TYPE_CHECKING:
    from tokengraft.model.healing.training import Training


def train_rows(
    checkpoint: Checkpoint,
    tokenizer: LoadedTokenizer,
    changes: Changes,
    corpus: Sequence[Source],
    budget: Budget,
    options: Options,
    device: str | None,
    output: Path,
    progress: Progress,
) -> tuple[HealedRows, HealReport]:
    check_corpus(corpus)
    options.check(checkpoint)
    if not changes.pieces:
        raise InputError(
            f"{checkpoint.name} has no new rows, so it needs no `heal`. Use it as it is."
        )
    require_torch("`heal`")
    from tokengraft.model import torch_loading as loading
    from tokengraft.model.healing.healer import Healer
    from tokengraft.model.healing.training import Training
    from tokengraft.model.network import Network
    from tokengraft.model.pooling import pooling_of

    place = loading.pick_device(device)
    with progress.stage("sample"):
        lines = training_lines(corpus)
        job = plan_job(checkpoint, tokenizer, changes, lines, options)
    embedding = token_tensors(checkpoint, tokenizer.vocabulary)[0]
    first_rows = embedding.read_rows(checkpoint.folder, np.array(list(changes.pieces))[:64])

    def identity(settings: object) -> str:
        """A saved state fits only the same rows, text, budget and settings."""
        described = repr((changes.fingerprint, budget, settings, lines[:2000])).encode()
        return hashlib.sha256(described + first_rows.tobytes()).hexdigest()

    with loading.refusing_lack_of_memory(checkpoint, place):
        with progress.stage("load model"):
            network = Network(loading.load_model(checkpoint, place), model_kind(checkpoint))
            was_tied, healer = network.tied, Healer(network, job, pooling_of(checkpoint))
        files = [StateFile(path, identity((options, job.stages))) for path in state_paths(output)]
        rows, length = (4, 128) if place.type == "cpu" else (8, 256)  # as version 1 had them
        shape = rows, min(length, loading.longest_context(network.model) - 1)
        fits_version_1 = (
            replace(options, loss="auto", host=None) == Options() and "next-token" in job.stages
        )
        training = Training(healer, budget, *files)
        with progress.stage("check"):
            training.begin(StateFile(files[0].path, identity(fits_version_1 and shape), 1))
        resumed = training.run.tokens
        with progress.stage("heal", 1.0) as advance:
            training.go(advance)
    untied = was_tied and not network.tied
    warnings = list(job.warnings)
    if resumed:
        warnings.insert(0, f"Resumed after {resumed:,} tokens.")
    if options.untie and not untied:
        warnings.append("--untie changes nothing: the model has a head of its own.")
    ids = np.array(list(job.pieces) if training.run.kept else [], dtype=int)
    report = _report(job, training, output, str(place), untied, warnings)
    return HealedRows(ids, healer.rows.values, untied), report


def _report(
    job: Job, training: "Training", output: Path, device: str, untied: bool, warnings: list[str]
) -> HealReport:
    run, new = training.run, list(job.changes.pieces)
    if unseen := int((~training.seen[new]).sum()):
        warnings.append(
            f"{unseen:,} of the {len(new):,} new rows saw no example, and learned only from tokens "
            "like them. More text, or a larger budget, reaches more."
        )
    if not run.kept:
        warnings.append(
            "Training did no good on held-out text, so the rows are as they were. Give it a larger "
            "budget, or more text."
        )
    elif run.held_out[-1] > run.held_out[0]:
        warnings.append("The rows are worse on held-out text than before. Try --loss auto.")
    half = max(len(run.first_losses) // 2, 1)  # so that a short run's two means share no step
    return HealReport(
        output=output,
        device=device,
        rows=len(new),
        unseen_rows=unseen,
        steps=run.steps,
        tokens=run.tokens,
        minutes=round(run.seconds / 60, 2),
        first_loss=round(float(np.mean(run.first_losses[:half])), 4),
        last_loss=round(float(np.mean(run.last_losses[-half:])), 4),
        losses=run.kept,
        held_out_before=round(run.held_out[0], 4),
        held_out_after=round(run.held_out[-1], 4),
        surviving_rows=len(job.pieces) - len(new),
        untied=untied,
        warnings=warnings,
    )
