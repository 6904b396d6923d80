"""The end of a healing run: keep the training or not, write it, check the files, and report."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tokengraft.errors import CheckError, InputError, OutOfMemoryError
from tokengraft.formats.checkpoint import Checkpoint, open_checkpoint
from tokengraft.model.healing.head import Head
from tokengraft.model.healing.held_out import CORPUS, HeldOut, Measured
from tokengraft.model.healing.job import HealRequest
from tokengraft.model.healing.layers import Layers
from tokengraft.model.healing.plan import HealPlan
from tokengraft.model.healing.preparing import Loaded, measure
from tokengraft.model.healing.saving import Matrices, find_matrices, write_rows
from tokengraft.model.healing.state import History, state_path
from tokengraft.model.healing.teacher import Teacher
from tokengraft.model.layer_changes import LayerChanges, merge_layer_changes
from tokengraft.model.layout import describe
from tokengraft.model.record import host_reference, read_embedding, write_embedding
from tokengraft.model.running.loading import load_model, running
from tokengraft.model.running.memory import release_memory
from tokengraft.model.running.network import Network
from tokengraft.progress import Progress
from tokengraft.results import HealReport

# Relative. A device does not add in the same order twice, and merging rounds the layers' change.
_SAME_LOSS = 2e-3
_SAME_LOSS_IN_16_BITS = 0.02
_NO_LOSS = 1e-5


@dataclass(frozen=True)
class Outcome:
    """What is left of a run once its model has been freed."""

    history: History
    before: Measured
    after: Measured
    harmed: list[str]  # kinds of the host's own text
    rows: Mapping[str, Tensor]
    layers: LayerChanges
    matrices: Matrices
    pruned: Mapping[str, Tensor]
    held_out: HeldOut
    unseen: int
    device: torch.device
    is_sharded: bool
    warnings: list[str]


@dataclass(frozen=True)
class _Verdict:
    is_kept: bool
    warning: str | None = None
    is_held_back: bool = False


def finish(
    checkpoint: Checkpoint,
    plan: HealPlan,
    request: HealRequest,
    outcome: Outcome,
    output: Path,
    progress: Progress,
) -> HealReport:
    verdict = _verdict(outcome, request, output)
    is_kept = verdict.is_kept
    warnings = [*request.warnings, *outcome.warnings, *plan.warnings]
    if verdict.warning:
        warnings.append(verdict.warning)

    saved = outcome.before
    if is_kept:
        with progress.stage("write weights"):
            write_rows(outcome.matrices, plan.trained_ids, outcome.rows)
            merge_layer_changes(checkpoint.folder, outcome.layers)
        with progress.stage("check weights"):
            saved = _check_saved(checkpoint, plan, outcome, output)
    _update_record(checkpoint.folder, plan, request, output)

    history = outcome.history
    if outcome.unseen:
        warnings.append(
            f"{outcome.unseen:,} of the {len(plan.trained):,} new rows saw no example, and learned "
            "only from tokens like them. More text, or a larger budget, reaches more."
        )
    if history.repeats:
        warnings.append(
            f"The text of a source ran out, and was read {history.repeats + 1:,} times. More text "
            "would teach more."
        )
    before = _rounded(outcome.before)
    after = _rounded(outcome.after if is_kept else outcome.before)
    half = max(len(history.first_losses) // 2, 1)  # so that a short run's two means share no step
    return HealReport(
        output=output,
        device=outcome.device.type,
        rows=len(plan.trained),
        unseen_rows=outcome.unseen,
        steps=history.steps,
        tokens=history.tokens,
        minutes=round(history.seconds / 60, 2),
        first_loss=round(float(np.mean(history.first_losses[:half])), 4),
        last_loss=round(float(np.mean(history.last_losses[-half:])), 4),
        losses=plan.losses if is_kept else [],
        held_back=verdict.is_held_back,
        held_out_before=before.pop(CORPUS),
        held_out_after=after.pop(CORPUS),
        held_out_saved=_rounded(saved)[CORPUS],
        own_text_before=before,
        own_text_after=after,
        layers=len(outcome.layers) if is_kept else 0,
        processes=request.processes.count,
        sharded=outcome.is_sharded,
        batch_tokens=plan.sizes.batch_tokens,
        length=plan.sizes.length,
        repeats=history.repeats,
        warnings=warnings,
    )


def _rounded(measured: Measured) -> dict[str, float]:
    return {kind: round(loss, 4) for kind, loss in measured.losses.items()}


def _verdict(outcome: Outcome, request: HealRequest, output: Path) -> _Verdict:
    before = outcome.before.losses
    after = outcome.after.losses
    has_gained = after[CORPUS] < before[CORPUS]
    if not has_gained:
        objection = (
            f"Training did no good on held-out text (a loss of {after[CORPUS]:.3f}, from "
            f"{before[CORPUS]:.3f}), and may need a larger budget or more text."
        )
    elif outcome.harmed:
        kind = outcome.harmed[0]
        objection = (
            f"Training made the model worse on its own text in {kind} (a loss of "
            f"{after[kind]:.3f}, from {before[kind]:.3f}), and may need a lower --learning-rate."
        )
    else:
        return _Verdict(True)

    is_finite = all(map(math.isfinite, after.values()))
    if is_finite and request.options.loss != "auto":
        return _Verdict(True, f"{objection} It is kept, since --loss is {request.options.loss}.")
    refusal = f"{objection} So it was not kept, and the model is as it was."
    if not (is_finite and has_gained):
        return _Verdict(False, refusal)
    if request.accept_harm:
        return _Verdict(True, f"{objection} It is kept, since you accept that harm.")
    # It may have taken days, and the user may judge the trade otherwise.
    remedy = (
        f"The training stays in {state_path(output).name}, beside the output. To take it after "
        "all, run the same command with --accept-harm, or the recipe with `heal.accept_harm`."
    )
    return _Verdict(False, f"{refusal} {remedy}", is_held_back=True)


def _check_saved(
    checkpoint: Checkpoint, plan: HealPlan, outcome: Outcome, output: Path
) -> Measured:
    """Load the written files as a user would, and measure them again."""
    kept = f"The training is kept in {state_path(output)}, and the same command takes it up."
    # A model that was sharded may need every card, now that the other processes have freed them.
    device = torch.device(outcome.device.type) if outcome.is_sharded else outcome.device
    ids = plan.trained_ids
    try:
        written = open_checkpoint(checkpoint.folder)
        with running(checkpoint, device):
            network = Network(load_model(written, device), plan.kind)
            layout = describe(written, plan.tokenizer.vocabulary)
            matrices = find_matrices(written, layout, network)
            pruned = {name: rows.to(network.device) for name, rows in outcome.pruned.items()}
            teacher = Teacher(network, Layers(), plan, pruned)
            head = Head(network, matrices, ids)
            saved = measure(outcome.held_out, Loaded(network, matrices, teacher, head, False), {})
    except OutOfMemoryError as error:
        raise InputError(f"{error} {kept}") from None
    except InputError as error:
        raise CheckError(f"The healed weights do not load again. {error} {kept}") from None
    is_rounded = outcome.layers or network.precision != torch.float32
    is_half = any(matrices.precision(name) != torch.float32 for name in matrices.tensors)
    tolerance = _SAME_LOSS_IN_16_BITS if is_rounded and is_half else _SAME_LOSS
    slack = tolerance if outcome.layers else _NO_LOSS  # for a loss near 0
    del network, teacher, head
    release_memory(device)

    problem = None
    for kind, loss in outcome.after.losses.items():
        if not math.isclose(saved.losses[kind], loss, rel_tol=tolerance, abs_tol=slack):
            problem = (
                f"a held-out loss of {saved.losses[kind]:.4f}, and training measured {loss:.4f}"
            )
    if not all(matrices.rows(n, ids).equal(rows.float()) for n, rows in outcome.rows.items()):
        problem = "other rows than those that were trained"
    if problem:
        raise CheckError(
            f"Loaded again, the written weights of {checkpoint.name} have {problem}. Nothing was "
            f"written; please report the model. {kept}"
        )
    return saved


def _update_record(folder: Path, plan: HealPlan, request: HealRequest, output: Path) -> None:
    record = read_embedding(folder)
    if plan.host.checkpoint:
        record["host_source"] = host_reference(plan.host.checkpoint, output)
    write_embedding(folder, record | {"healed_by": request.job_name})
