"""From a plan to a loaded model with its teacher, its held-out text and a student to train."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.model.healing.batches import Batcher
from tokengraft.model.healing.encoder_initialisation import MeaningRegression
from tokengraft.model.healing.head import Head
from tokengraft.model.healing.held_out import CORPUS, HeldOut, Measured
from tokengraft.model.healing.job import HealRequest
from tokengraft.model.healing.layers import Layers
from tokengraft.model.healing.lessons import Lesson, Renderer
from tokengraft.model.healing.output_initialisation import Geometry, log_shares
from tokengraft.model.healing.own_text import CODE, ENGLISH, OwnText
from tokengraft.model.healing.plan import HealPlan
from tokengraft.model.healing.rows import Spread, TrainedRows
from tokengraft.model.healing.saving import OUTPUT, Matrices, find_matrices
from tokengraft.model.healing.teacher import Teacher, pruned_rows
from tokengraft.model.layout import Layout
from tokengraft.model.running.framing import leading_id
from tokengraft.model.running.loading import fits, load_model, load_sharded
from tokengraft.model.running.memory import free_bytes
from tokengraft.model.running.network import MAIN, Network, UnsupportedError

_SAME_LOSS = 0.02  # relative; in bfloat16 two ways to one loss differ by a fraction of this
_RAREST_ELSEWHERE = 4.0  # in nats
_SHARE_FOR_REGRESSION = 0.3  # of the minutes, at most
_SECONDS_FOR_REGRESSION = 60  # where the budget is in tokens


@dataclass(frozen=True)
class Loaded:
    network: Network
    matrices: Matrices
    teacher: Teacher
    head: Head
    is_sharded: bool


@contextmanager
def seeded() -> Iterator[None]:
    """For what is drawn on the CPU. The caller's generators are left as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def load(
    checkpoint: Checkpoint,
    layout: Layout,
    plan: HealPlan,
    request: HealRequest,
    device: torch.device,
) -> Loaded:
    processes = request.processes
    free = free_bytes(device) / (processes.on_this_machine if device.type == "cpu" else 1)
    is_too_large = processes.count > 1 and not fits(checkpoint, free)
    is_sharded = any(processes.gathered(request.shard or is_too_large))
    model = (load_sharded if is_sharded else load_model)(checkpoint, device)
    network = Network(model, plan.kind)
    matrices = find_matrices(checkpoint, layout, network)
    layers = Layers()
    if plan.options.layers:
        first_token = leading_id(plan.tokenizer, model.config.get_text_config())
        with seeded():
            layers.wrap(network, checkpoint, first_token)
    teacher = Teacher(network, layers, plan, pruned_rows(plan, network, matrices))
    head = Head(network, matrices, plan.trained_ids)
    return Loaded(network, matrices, teacher, head, is_sharded)


def held_out_lessons(
    plan: HealPlan, batcher: Batcher, own: Sequence[OwnText]
) -> dict[str, list[Lesson]]:
    texts = {CORPUS: list(map(Renderer(plan.chat_tokenizer), plan.held_out))}
    for each in own:
        texts.setdefault(each.kind, []).append(each.text)
    length = plan.sizes.length if plan.kind == "causal" else max(plan.sizes.length, 256)
    return {kind: batcher.lessons(some, length) for kind, some in texts.items()}


def look_before(held_out: HeldOut, plan: HealPlan, loaded: Loaded) -> Measured:
    """Measure the untouched model, and see that training would compute the loss that it has."""
    before = measure(held_out, loaded, {})
    if not math.isfinite(loss := before.losses.get(CORPUS, math.nan)):
        raise UnsupportedError(f"its loss on the corpus is {loss} before any training")
    if loaded.network.head:
        ids = plan.trained_ids
        own_rows = {name: loaded.matrices.rows(name, ids) for name in loaded.matrices.tensors}
        ours = measure(held_out.glimpse(), loaded, own_rows).losses[CORPUS]
        if not math.isclose(ours, before.glimpse, rel_tol=_SAME_LOSS):
            raise UnsupportedError("its logits are not its head's output, scaled or capped")
    return before


def measure(held_out: HeldOut, loaded: Loaded, rows: Mapping[str, Tensor]) -> Measured:
    on_device = {name: values.to(loaded.network.device) for name, values in rows.items()}
    with seeded():  # some attentions draw their pattern at random
        return held_out.measure(loaded.teacher, loaded.head, on_device)


def head_geometry(loaded: Loaded, before: Measured) -> Geometry | None:
    if not loaded.network.head:
        return None
    own = before.states[CORPUS]
    others = [states for kind, states in before.states.items() if kind in (ENGLISH, CODE)]
    device = loaded.network.device if loaded.network.device.type == "cuda" else "cpu"  # in float64
    elsewhere = torch.cat([own[:0], *others])
    return Geometry.of(own.to(device), elsewhere.to(device), loaded.network.logit_rule.factor)


def make_rows(
    plan: HealPlan, loaded: Loaded, batcher: Batcher, geometry: Geometry | None
) -> TrainedRows:
    with seeded():
        rows = TrainedRows(plan, batcher.spellings, loaded.matrices, geometry)
        if not geometry:
            spread = Spread.of(loaded.matrices, MAIN)
            rows.regression = MeaningRegression(
                loaded.network, plan, spread.centre, spread.deviation
            )
    return rows


def closed_form(
    plan: HealPlan,
    matrices: Matrices,
    geometry: Geometry,
    own: Sequence[OwnText],
    rows: TrainedRows,
) -> Tensor:
    """The head's rows, computed from those of their first pieces."""
    texts = [each.text.text for each in own if each.kind in (ENGLISH, CODE)]
    ids = [token for its in plan.tokenizer.engine.encode(texts) for token in its]
    outside = (np.isin(ids, plan.trained_ids).sum() + 1) / (len(ids) + 1)
    inside = plan.counts[plan.trained_ids].sum() / plan.counts.sum()
    rarer_elsewhere = float(np.log(max(inside / outside, 1)).clip(max=_RAREST_ELSEWHERE))

    first = np.array([run[0] for run in plan.trained.values()], dtype=int)
    levels = log_shares(rows.ids, first, plan.counts)
    levels += matrices.biases(first) - matrices.biases(rows.ids)
    closed = matrices.rows(OUTPUT, first).addr_(levels, geometry.constant)
    closed += rarer_elsewhere * geometry.elsewhere
    start = rows.start(OUTPUT)
    change = closed.sub_(start)
    if rows.is_tied:
        change = change @ geometry.seen_by_head()
    applies = [len(run) > 1 and token not in plan.unknown for token, run in plan.trained.items()]
    change *= torch.tensor(applies, dtype=torch.bool)[:, None]
    return change.add_(start).to(start.dtype)


def fit_regression(
    rows: TrainedRows, plan: HealPlan, loaded: Loaded, request: HealRequest
) -> float:
    """Returns the seconds that it takes of the budget."""
    if not rows.regression:
        return 0.0
    minutes = request.budget.minutes
    seconds = 60 * _SHARE_FOR_REGRESSION * minutes if minutes else _SECONDS_FOR_REGRESSION
    started = time.monotonic()

    def has_time() -> bool:
        return request.processes.from_main(time.monotonic() - started < seconds)

    rows.regression.fit(loaded.network, plan, loaded.matrices, has_time)
    return request.processes.from_main(min(time.monotonic() - started, 2 * seconds))
