"""`heal`: train an embedded model's new rows on a corpus, within a budget, resumably."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tokengraft.errors import InputError, require_torch
from tokengraft.formats.changes import CHANGES, Changes, read_changes
from tokengraft.formats.checkpoint import Checkpoint, open_checkpoint
from tokengraft.formats.loading import LoadedTokenizer, load_tokenizer
from tokengraft.formats.staging import check_folder, staged_folder
from tokengraft.pipeline.embedding import (
    EMBEDDING,
    check_space,
    copy_files,
    model_files,
    token_tensors,
)
from tokengraft.pipeline.healing_state import Budget, Run, SavedState, state_path
from tokengraft.pipeline.healing_text import check_corpus, training_batches, training_lines
from tokengraft.progress import Advance, Progress
from tokengraft.recipe import Source, SourceInput, parse_sources
from tokengraft.results import HealReport

if TYPE_CHECKING:
    from tokengraft.embeddings.healing import Healer

_SECONDS_BETWEEN_SAVES = 60
_LOSSES_AVERAGED = 20


def heal(
    model: str | Path,
    sources: SourceInput | Sequence[SourceInput],
    output: str | Path,
    *,
    tokens: int | None = None,
    minutes: float | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> HealReport:
    """Train until `tokens` or `minutes` run out. An interrupted run resumes when called again."""
    folder, budget, corpus = Path(output), Budget(tokens, minutes), parse_sources(sources)
    checkpoint = open_checkpoint(model)
    if not (checkpoint.folder / EMBEDDING).is_file():
        raise InputError(
            f"{model} has no {EMBEDDING}. Name a folder that `tokengraft embed` wrote."
        )
    check_folder(folder, [checkpoint.folder])
    check_space(checkpoint, folder)
    tokenizer, changes = load_tokenizer(checkpoint.folder), read_changes(checkpoint.folder)
    if tokenizer.vocabulary.fingerprint != changes.fingerprint:
        raise InputError(
            f"{model}: its tokenizer is not the one it was embedded for. Run `embed` again."
        )
    changed, report = train_rows(
        checkpoint, tokenizer, changes, corpus, budget, device, folder, progress or Progress()
    )
    with staged_folder(folder, [checkpoint.folder]) as staged:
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


def add_to_rows(
    checkpoint: Checkpoint,
    tokenizer: LoadedTokenizer,
    changes: Changes,
    changed: tuple[np.ndarray, np.ndarray],
    folder: Path,
) -> None:
    ids = np.array(list(changes.pieces))
    for tensor in token_tensors(checkpoint, tokenizer.vocabulary):
        change = changed[0 if tensor.is_input else 1]
        if tensor.width == change.shape[1]:
            tensor.write_rows(folder, ids, tensor.read_rows(checkpoint.folder, ids) + change)


def train_rows(
    checkpoint: Checkpoint,
    tokenizer: LoadedTokenizer,
    changes: Changes,
    corpus: Sequence[Source],
    budget: Budget,
    device: str | None,
    output: Path,
    progress: Progress,
) -> tuple[tuple[np.ndarray, np.ndarray], HealReport]:
    """What to add to the new input and output rows, and how the run went."""
    check_corpus(corpus)
    require_torch("`heal`")
    from tokengraft.embeddings.healing import Healer
    from tokengraft.embeddings.models import leading_id, load_model, longest_context, pick_device

    place, ids = pick_device(device), np.array(list(changes.pieces))
    with progress.stage("sample"):
        lines = training_lines(corpus)
        if not any(changes.pieces.keys() & e for e in tokenizer.engine.iterate(lines[:2000])):
            raise InputError("The corpus uses none of the new tokens. Give text in their language.")
    with progress.stage("load model"):
        healer = Healer(load_model(checkpoint, place), changes.pieces)
    shape = (4, 128) if place.type == "cpu" else (8, 256)
    shape = (shape[0], min(shape[1], longest_context(healer.model) - 1))
    # A saved state fits only the same rows, text and budget.
    identity = hashlib.sha256(repr((changes.fingerprint, budget, shape, lines[:2000])).encode())
    identity.update(
        token_tensors(checkpoint, tokenizer.vocabulary)[0]
        .read_rows(checkpoint.folder, ids[:64])
        .tobytes()
    )
    state = SavedState(state_path(output), identity.hexdigest())
    run = state.load(healer)
    warnings = [f"Resumed after {run.tokens:,} tokens."] if run.steps else []
    batches = training_batches(lines, tokenizer, leading_id(tokenizer), shape)
    for _ in range(run.steps):
        next(batches)
    with progress.stage("heal", 1.0) as advance:
        _train(healer, batches, budget, run, state, advance)
    report = HealReport(
        output=output,
        device=str(place),
        rows=len(ids),
        steps=run.steps,
        tokens=run.tokens,
        minutes=round(run.seconds / 60, 2),
        first_loss=round(float(np.mean(run.first_losses)), 4),
        last_loss=round(float(np.mean(run.last_losses)), 4),
        warnings=warnings,
    )
    return healer.result(), report


def _train(
    healer: "Healer",
    batches: Iterator[np.ndarray],
    budget: Budget,
    run: Run,
    state: SavedState,
    advance: Advance,
) -> None:
    advance(budget.spent(run))
    saved_at = run.seconds
    try:
        while (spent := budget.spent(run)) < 1:
            started, batch = time.monotonic(), next(batches)
            loss = healer.step(healer.loss(batch), spent)
            run.steps += 1
            run.tokens += batch[:, 1:].size
            run.seconds += time.monotonic() - started
            run.first_losses = [*run.first_losses, loss][:_LOSSES_AVERAGED]
            run.last_losses = [*run.last_losses, loss][-_LOSSES_AVERAGED:]
            advance(budget.spent(run) - spent)
            if run.seconds - saved_at > _SECONDS_BETWEEN_SAVES:
                state.save(healer, run)
                saved_at = run.seconds
    finally:
        if run.steps:
            state.save(healer, run)
