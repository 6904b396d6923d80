"""A healing run: load the model, train it, write what it learned, and check what was written."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tokengraft.errors import InputError, OutOfMemoryError
from tokengraft.formats.changes import Changes
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.model.healing.accelerating import accelerating, check_tracker
from tokengraft.model.healing.batches import Batcher
from tokengraft.model.healing.held_out import CORPUS, HeldOut, Measured
from tokengraft.model.healing.job import HealRequest
from tokengraft.model.healing.memory import make_room
from tokengraft.model.healing.old_states import learned_rows
from tokengraft.model.healing.opening import OpenJob, open_job
from tokengraft.model.healing.outcome import Outcome, finish
from tokengraft.model.healing.output_initialisation import Geometry
from tokengraft.model.healing.own_text import LANGUAGE, OwnText, Writer
from tokengraft.model.healing.preparing import (
    Loaded,
    closed_form,
    fit_regression,
    head_geometry,
    held_out_lessons,
    load,
    look_before,
    make_rows,
    measure,
)
from tokengraft.model.healing.rows import TrainedRows
from tokengraft.model.healing.saving import OUTPUT
from tokengraft.model.healing.state import History
from tokengraft.model.healing.steps import Steps
from tokengraft.model.healing.student import Student
from tokengraft.model.healing.text import Text
from tokengraft.model.healing.training import Progressed, TrainingLoop
from tokengraft.model.running.loading import pick_device, running
from tokengraft.model.running.memory import release_memory
from tokengraft.model.running.network import MAIN
from tokengraft.model.running.pooling import pooling_of
from tokengraft.progress import Progress
from tokengraft.results import HealReport


def heal_folder(
    checkpoint: Checkpoint,
    tokenizer: LoadedTokenizer,
    changes: Changes,
    request: HealRequest,
    output: Path,
    progress: Progress,
) -> HealReport | None:
    """Train a checkpoint. The first process changes its files in place, and returns the report.

    The state is kept beside `output`.
    """
    if not (changes.needing_rows or request.options.layers):
        raise InputError(
            f"{checkpoint.name} has no new rows, so it needs no `heal`. Use it as it is, or add "
            "--layers to teach it the spelling of the tokens that were pruned."
        )
    check_tracker(request.report_to)
    processes = request.processes
    device = pick_device(processes.device or request.device)
    with progress.stage("sample"), running(checkpoint, device):
        job = open_job(checkpoint, tokenizer, changes, request, output, device)
    release_memory(device)  # all that it took to read the host's vocabulary
    try:
        with running(checkpoint, device):
            outcome = _train(job, device, progress)
    except OutOfMemoryError as error:
        raise OutOfMemoryError(
            f"{error} Then the same command resumes from its last save."
        ) from None
    release_memory(device)  # so that the second load takes the place of the first
    processes.gathered(None)
    if not processes.is_main:
        return None
    return finish(checkpoint, job.plan, request, outcome, output, progress)


def _progressed(record: Mapping[str, Any] | None) -> Progressed:
    if not record:
        return Progressed()
    held_out, of_round = (
        [OwnText(each["kind"], Text(**each["text"])) for each in record[key]]
        for key in ("held_out_texts", "round_texts")
    )
    return Progressed(History(**record["history"]), held_out, of_round)


def _start(
    job: OpenJob,
    progressed: Progressed,
    loaded: Loaded,
    rows: TrainedRows,
    geometry: Geometry | None,
    glimpse: HeldOut,
    before: Measured,
) -> None:
    """Give the rows of a job without a state the best start that can be computed."""
    plan = job.plan
    starts = {}
    if geometry and plan.trained:
        closed = closed_form(plan, loaded.matrices, geometry, progressed.held_out_texts, rows)
        # Rows that were healed before may be better already. They are judged as a head's alone,
        # since training soon mends what a tied row loses as an input.
        if measure(glimpse, loaded, {OUTPUT: closed}).losses[CORPUS] < before.glimpse:
            starts = {MAIN if rows.is_tied else OUTPUT: closed}
    progressed.history.seconds = fit_regression(rows, plan, loaded, job.request)
    if job.old_state:
        starts = learned_rows(job.old_state, plan, loaded, rows, geometry, starts)
        progressed.history = job.old_state.history
    rows.start_from(starts)


def _train(job: OpenJob, device: torch.device, progress: Progress) -> Outcome:
    plan = job.plan
    request = job.request
    processes = request.processes
    progressed = _progressed(job.record)
    with progress.stage("load model"):
        loaded = load(job.checkpoint, job.layout, plan, request, device)
        network = loaded.network
        batcher = Batcher(network, plan)
        room = make_room(network, plan, loaded.matrices.stored(MAIN).width, processes)

    with progress.stage("check"):
        writer = None
        if plan.kind == "causal":
            writer = Writer(plan, loaded.teacher, batcher, processes, room.texts)
        if writer and not job.record:
            progressed.held_out_texts = writer.held_out()
        lessons = held_out_lessons(plan, batcher, progressed.held_out_texts)
        pooling = pooling_of(job.checkpoint)
        held_out = HeldOut(lessons, batcher, pooling, "distil" in plan.losses)
        before = look_before(held_out, plan, loaded)
        geometry = head_geometry(loaded, before)
        rows = make_rows(plan, loaded, batcher, geometry)

        if not job.record:
            _start(job, progressed, loaded, rows, geometry, held_out.glimpse(), before)
        student = Student(
            plan, batcher, loaded.teacher, loaded.head, rows.to(network.device), pooling
        )
        processes.copy_from_main(student.buffers())

    history = progressed.history
    resumed_after = history.tokens
    steps = Steps(plan, batcher, processes, room.pass_tokens, history.passages)
    with accelerating(request, device, network.precision, job.output) as accelerator:
        loop = TrainingLoop(
            student,
            plan,
            request.budget,
            steps,
            writer,
            progressed,
            accelerator,
            processes,
            job.store,
        )
        if job.record:
            loop.restore(job.state.tensors() if job.state else {})
        if job.old_state:
            loop.save()
            for path in job.old_state.paths if processes.is_main else ():
                if path != job.store.path:
                    path.unlink()
        with progress.stage("heal", 1.0) as advance:
            loop.run(advance)
        seen = loop.seen
        del loop  # Adam's moments make way for the rows
        accelerator.free_memory()
        learned = rows.as_stored()
        after = measure(held_out, loaded, learned)
        harmed = processes.from_main(after.harmed(before))
        # What a host writes in a language that it hardly knows is no standard for its student.
        if LANGUAGE in harmed and held_out.beats_host(loaded.teacher, loaded.head, learned):
            harmed.remove(LANGUAGE)
        accelerator.log({f"held_out/{k}": v for k, v in after.losses.items()}, step=history.steps)

    return Outcome(
        history=history,
        before=before,
        after=after,
        harmed=harmed,
        rows={name: values.cpu() for name, values in learned.items()},
        layers=loaded.teacher.layers.changes(),
        matrices=loaded.matrices,
        pruned={name: values.cpu() for name, values in loaded.teacher.pruned.items()},
        held_out=held_out,
        unseen=int(np.count_nonzero(~seen[plan.trained_ids])),
        device=device,
        is_sharded=loaded.is_sharded,
        warnings=list(_warnings(job, resumed_after, steps.renderer.refusal)),
    )


def _warnings(job: OpenJob, resumed_after: int, refusal: str | None) -> Iterator[str]:
    """`refusal` is the chat template's, of a conversation that this process read."""
    if resumed_after:
        yield f"Resumed after {resumed_after:,} tokens."
    if job.store.set_aside:
        yield (
            "The state of an earlier run with other weights, text or settings lay beside the "
            f"output. It is kept as {' and '.join(path.name for path in job.store.set_aside)}, "
            "where that run finds it again. Delete it if you do not need it."
        )
    if refusal := next(filter(None, job.request.processes.gathered(refusal)), None):
        yield f"Some conversations were read as plain text. {refusal}"
