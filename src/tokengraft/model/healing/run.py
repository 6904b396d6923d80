"""A healing run: train within a budget, resumably, and add what was learned to the rows."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tokengraft.errors import InputError, require_torch
from tokengraft.formats.changes import Changes
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.model.causal import check_causal
from tokengraft.model.healing.state import Budget, Run, SavedState, state_path
from tokengraft.model.healing.text import check_corpus, training_batches, training_lines
from tokengraft.model.token_tensors import is_copy, is_further, is_input, token_tensors
from tokengraft.progress import Advance, Progress
from tokengraft.recipe import Source
from tokengraft.results import HealReport

if TYPE_CHECKING:
    from tokengraft.model.healing.healer import Healer


_SECONDS_BETWEEN_SAVES = 60
_LOSSES_AVERAGED = 20


def add_to_rows(
    checkpoint: Checkpoint,
    tokenizer: LoadedTokenizer,
    changes: Changes,
    changed: tuple[np.ndarray, np.ndarray],
    folder: Path,
) -> None:
    ids = np.array(list(changes.pieces))
    tensors = token_tensors(checkpoint, tokenizer.vocabulary)
    own = [tensor for tensor in tensors if tensor is tensors[0] or not is_further(tensor)]
    same = partial(is_copy, checkpoint.folder, size=min(tensor.rows for tensor in tensors))
    # Multi-token heads were not trained, but one that is a copy of the model's own stays a copy.
    trained = [t for t in tensors if t in own or any(same(t, other) for other in own)]
    for tensor in trained:
        change = changed[0 if is_input(tensor) else 1]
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
    check_causal(checkpoint)
    if not changes.pieces:
        raise InputError(
            f"{checkpoint.name} has no new rows, so it needs no `heal`. Use it as it is."
        )
    require_torch("`heal`")
    from tokengraft.model.healing.healer import Healer
    from tokengraft.model.loading import leading_id, load_model, longest_context, pick_device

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
    seen = np.zeros(len(tokenizer.vocabulary), dtype=bool)
    batches = _noting(training_batches(lines, tokenizer, leading_id(tokenizer), shape), seen)
    for _ in range(run.steps):
        next(batches)
    with progress.stage("heal", 1.0) as advance:
        _train(healer, batches, budget, run, state, advance)
    if unseen := int((~seen[ids]).sum()):
        warnings.append(
            f"{unseen:,} of the {len(ids):,} new rows saw no example, and learned only from tokens "
            "like them. More text, or a larger budget, reaches more."
        )
    half = max(run.steps // 2, 1)  # so that a short run's two means share no step
    report = HealReport(
        output=output,
        device=str(place),
        rows=len(ids),
        unseen_rows=unseen,
        steps=run.steps,
        tokens=run.tokens,
        minutes=round(run.seconds / 60, 2),
        first_loss=round(float(np.mean(run.first_losses[:half])), 4),
        last_loss=round(float(np.mean(run.last_losses[-half:])), 4),
        warnings=warnings,
    )
    return healer.result(), report


def _noting(batches: Iterator[np.ndarray], seen: np.ndarray) -> Iterator[np.ndarray]:
    for batch in batches:
        seen[batch] = True
        yield batch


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
