"""The states that releases up to 0.3.0 of `heal` left, in versions 1 to 3 of the format.

Those releases trained in stages, by other losses. So a run takes the rows that they had learned as
its start, and their share of the budget as spent. Nothing else in healing knows of these versions.
"""

import glob
import hashlib
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor

from tokengraft.corpus.mixture import mixture_shares
from tokengraft.corpus.reading import sample_lines
from tokengraft.corpus.sources import data_files
from tokengraft.formats.changes import Changes
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.model.healing.deltas import MOST_PIECES, Delta, Rates, Spellings
from tokengraft.model.healing.host import Host
from tokengraft.model.healing.job import HealRequest
from tokengraft.model.healing.output_initialisation import Geometry
from tokengraft.model.healing.plan import HealPlan
from tokengraft.model.healing.preparing import Loaded
from tokengraft.model.healing.rows import Spread, TrainedRows, input_basis
from tokengraft.model.healing.saving import OUTPUT
from tokengraft.model.healing.state import STATE_VERSION, History, StateFile, read_state
from tokengraft.model.layout import Layout
from tokengraft.model.record import read_embedding
from tokengraft.model.running.framing import leading_id
from tokengraft.model.running.loading import longest_context
from tokengraft.model.running.lookups import Tokens
from tokengraft.model.running.network import MAIN
from tokengraft.recipe import Source

_STAGES = ({"distil": 0.3, "next-token": 1.0}, {"distil": 1.0}, {"next-token": 1.0})
_SAMPLE_BYTES = 64_000_000
_COUNTED_CHARACTERS = 16_000_000
_HELD_OUT_LINES = 400
_REACH = {"distil": 1.0, "next-token": 0.3}
_LEAST_USES = 3  # in the text, of a survivor that was trained


class _Flags(NamedTuple):
    """Those that `heal` had then. A job that differs in these alone goes on without them."""

    rows: str
    untie: bool


_FLAGS = [_Flags(rows, untie) for rows in ("new", "script") for untie in (False, True)]


@dataclass(frozen=True)
class OldState:
    paths: list[Path]
    history: History
    version: int
    flags: _Flags
    lines: list[str]  # that it trained on, in their order
    finished: Mapping[str, Tensor]  # the rows that its finished stages left
    underway: Mapping[str, Tensor]  # the changes of the stage that it was in
    stage: str
    held_out_batches: int


def find_old_state(
    output: Path,
    checkpoint: Checkpoint,
    layout: Layout,
    changes: Changes,
    request: HealRequest,
    weights: list[str],
) -> OldState | None:
    """`weights` are the hashes of the checkpoint's files."""
    target = output.resolve()
    paths = target.parent.glob(f".{glob.escape(target.name)}.heal*.safetensors")
    old = [state for state in map(read_state, paths) if state and state.version < STATE_VERSION]
    if not old:
        return None
    lines = _training_lines(request.corpus)
    first_ids = np.array(list(changes.pieces), dtype=int)[:64]
    first_rows = layout.embedding.read_rows(checkpoint.folder, first_ids).tobytes()
    for flags in _FLAGS:
        stages_of = dict(_identities(changes, request, flags, lines, weights, first_rows))
        if own := [state for state in old if state.identity in stages_of]:
            break
    else:
        return None

    def stage_of(state: StateFile | None) -> int:
        return int(state.record["run"].get("stage", 0)) if state else 0

    done = next((state for state in own if ".heal-rows." in state.path.name), None)
    underway = next((s for s in own if s is not done and stage_of(s) == stage_of(done)), None)
    latest = underway or done or own[0]
    run = latest.record["run"]
    stages = stages_of[latest.identity]
    return OldState(
        paths=[state.path for state in own],
        history=History(tokens=run["tokens"], seconds=run["seconds"]),
        version=latest.version,
        flags=flags,
        lines=lines,
        finished=done.tensors() if done and run.get("kept") else {},
        underway=underway.tensors() if underway else {},
        stage=stages[min(stage_of(latest), len(stages) - 1)],
        held_out_batches=run.get("sample_batches", 0),
    )


def _training_lines(corpus: Sequence[Source]) -> list[str]:
    sizes = [
        len(s.text) if s.text else s.limit or sum(f.size for f in data_files(s)) for s in corpus
    ]
    samples = [sample_lines(source, _SAMPLE_BYTES // len(corpus)) for source in corpus]
    held = [sum(map(len, sample)) for sample in samples]
    draw = random.Random(0)
    lines = []
    for sample, size, share in zip(samples, held, mixture_shares(corpus, sizes), strict=True):
        draw.shuffle(sample)
        wanted = round(len(sample) * share * sum(held) / size)
        lines += [sample[index % len(sample)].decode().strip() for index in range(wanted)]
    draw.shuffle(lines)
    return lines


def _identities(
    changes: Changes,
    request: HealRequest,
    flags: _Flags,
    lines: list[str],
    weights: list[str],
    rows: bytes,
) -> Iterator[tuple[str, list[str]]]:
    """Each identity that a release may have given this job, with the job's stages."""

    def hashed(described: str, more: bytes = b"") -> str:
        return hashlib.sha256(described.encode(errors="backslashreplace") + more).hexdigest()

    options = (
        f"Options(loss={request.options.loss!r}, rows={flags.rows!r}, untie={flags.untie}, "
        f"host={request.host!r})"
    )
    tokenizer = repr(changes.fingerprint)
    new = list(changes.needing_rows)
    text = xxhash.xxh3_128_hexdigest("\n".join(lines).encode())
    start = repr(lines[:2000])
    minutes = request.budget.minutes
    for spelled in (minutes, *([float(minutes), int(minutes)] if minutes else [])):
        if spelled != minutes:
            continue
        budget = f"Budget(tokens={request.budget.tokens}, minutes={spelled})"
        for stages in _STAGES:
            third = f"({tokenizer}, {new}, {budget}, {options}, {stages}, {text!r}, {weights})"
            yield hashed(third), list(stages)
            second = f"({tokenizer}, {budget}, ({options}, {stages}), {start})"
            yield hashed(second, rows), list(stages)
        if flags == _FLAGS[0]:  # version 1 had the shape of a batch instead
            for shape in product((4, 8), range(1, 257)):
                yield hashed(f"({tokenizer}, {budget}, {shape}, {start})", rows), ["next-token"]


def learned_rows(
    state: OldState,
    plan: HealPlan,
    loaded: Loaded,
    rows: TrainedRows,
    geometry: Geometry | None,
    closed: Mapping[str, Tensor],
) -> dict[str, Tensor]:
    """For today's trained tokens. `closed` has their start where no stage was kept."""
    matrices = loaded.matrices
    if state.version == 1:
        runs = dict(plan.changes.pieces)
        changes = _changes_of_version_1(state, list(runs.values()), list(matrices.tensors))
    else:
        runs = _runs(state, plan, loaded)
        changes = _changes_underway(state, plan, loaded, list(runs.values()), geometry)

    slot_of = {token: slot for slot, token in enumerate(runs)}
    ours = np.flatnonzero(np.isin(rows.ids, list(runs)))
    theirs = [slot_of[token] for token in rows.ids[ours]]
    learned = {}
    for name in {*matrices.tensors, *([OUTPUT] if state.flags.untie else [])}:
        start = rows.start(name)
        if state.version > 1:
            start = closed.get(name if name in matrices.tensors else MAIN, start)
        learned[name] = start.to(torch.float32, copy=True)
        if name in state.finished:
            learned[name][ours] = state.finished[name][theirs].float()
        if name in changes:
            learned[name][ours] += changes[name][theirs]
    if geometry and rows.is_tied and state.flags.untie:  # one row must serve both ends again
        learned[MAIN] += (learned.pop(OUTPUT) - learned[MAIN]) @ geometry.seen_by_head()

    if rows.regression and state.finished:
        rows.regression.meanings.zero_()  # the rows hold its change already
    elif rows.regression:
        saved = _parameters(state.underway, f"{MAIN}:networks.1.", rows.regression)
        rows.regression.load_state_dict(saved, strict=False)
    return learned


def _groups_of(runs: Sequence[Sequence[int]]) -> Tensor:
    """A token shared a part of its change with all, and with those that start or end as it does."""
    numbers: dict[object, int] = {}
    keys = [
        (
            "all",
            ("count", min(len(run), MOST_PIECES)),
            *((n, *run[:n]) for n in (1, 2, 3)),
            *((-n, *run[-n:]) for n in (1, 2, 3)),
        )
        for run in runs
    ]
    return torch.tensor([[numbers.setdefault(key, len(numbers)) for key in row] for row in keys])


def _shared_parts(tensors: Mapping[str, Tensor], name: str, runs: list[Sequence[int]]) -> Tensor:
    """Their sum for each token. Groups were numbered from 1, and a group of one had no part."""
    groups = _groups_of(runs)
    is_shared = groups.flatten().bincount() > 1
    values = tensors[f"{name}:shared/values"]
    parts = values.new_zeros(int(is_shared.sum()) + 1, values.shape[1])
    parts[tensors[f"{name}:shared/rows"]] = values
    return torch.nn.functional.embedding_bag(
        (is_shared * is_shared.cumsum(0))[groups], parts, mode="sum", padding_idx=0
    )


def _changes_of_version_1(
    state: OldState, runs: list[Sequence[int]], names: list[str]
) -> dict[str, Tensor]:
    groups = _groups_of(runs)
    tensors = state.underway
    return {
        name: tensors[f"{number}.own"] + tensors[f"{number}.shared"][groups].sum(1)
        for number, name in enumerate(name for name in (MAIN, OUTPUT) if name in names)
    }


def _held_out(lines: Sequence[str]) -> list[str]:
    distinct = list(dict.fromkeys(reversed(lines)))
    return distinct[: min(len(distinct) // 10, _HELD_OUT_LINES)] or distinct


def _runs(state: OldState, plan: HealPlan, loaded: Loaded) -> dict[int, Sequence[int]]:
    """The tokens that it trained, in its order, with their pieces in surviving tokens."""
    vocabulary = plan.tokenizer.vocabulary
    kept = set(read_embedding(loaded.matrices.folder).get("kept_ids", ()))
    pieces = Host.of_survivors(vocabulary, plan.changes).new_pieces
    unknown = [vocabulary.unknown_id or 0]
    runs = {token: pieces[token] or unknown for token in plan.trained if token not in kept}
    runs |= {token: [token] for token in plan.trained if token in kept}
    if state.flags.rows == "script":
        held_out = set(_held_out(state.lines))
        lines = [line for line in state.lines if line not in held_out] or state.lines
        sizes = np.cumsum(list(map(len, lines)))
        counted = lines[: np.searchsorted(sizes, _COUNTED_CHARACTERS) + 1]
        ids = [token for its in plan.tokenizer.engine.iterate(counted) for token in its]
        counts = np.bincount(ids, minlength=len(vocabulary))
        scripts = frozenset[str]().union(*(vocabulary.scripts[token] for token in plan.trained))
        used = np.setdiff1d(np.flatnonzero(counts >= _LEAST_USES), plan.trained_ids).tolist()
        runs |= {token: [token] for token in used if vocabulary.scripts[token] & scripts}
    return runs


@torch.no_grad()
def _changes_underway(
    state: OldState,
    plan: HealPlan,
    loaded: Loaded,
    runs: list[Sequence[int]],
    geometry: Geometry | None,
) -> dict[str, Tensor]:
    matrices = loaded.matrices
    spellings = Spellings(runs)
    is_tied = OUTPUT not in matrices.tensors and not state.flags.untie
    changes = {}
    for name in sorted({key.partition(":")[0] for key in state.underway if ":" in key}):
        table = MAIN if name == OUTPUT else name
        spread = Spread.of(matrices, table)
        pieces = matrices.rows(table, spellings.distinct)
        rank = state.underway[f"{name}:own/values"].shape[1]
        lens = None
        if geometry and name == OUTPUT:
            directions = _head_directions(state, plan, loaded).basis(rank - 1)[:-1]
            basis = torch.cat([directions, geometry.basis(1)[-1:]])
        else:
            basis = spread.deviation * input_basis(pieces, rank)
            if geometry and is_tied and name == MAIN:
                lens = torch.eye(basis.shape[1]) - geometry.seen_by_head()
        hidden = 256 if state.stage == "distil" else 128
        rates = Rates(0, 0, hidden, _REACH[state.stage])
        delta = Delta(spellings, pieces - spread.centre, spread.deviation, basis, rates, lens)
        delta.load_state_dict(_parameters(state.underway, f"{name}:", delta), strict=False)
        delta.own.add_(_shared_parts(state.underway, name, runs))
        network = _parameters(state.underway, f"{name}:networks.0.", delta.network)
        delta.network.load_state_dict(network)
        changes[MAIN if is_tied and name == OUTPUT else name] = delta(
            spellings.select(np.arange(len(spellings)))
        )
    return changes


def _parameters(
    tensors: Mapping[str, Tensor], prefix: str, module: torch.nn.Module
) -> dict[str, Tensor]:
    """Only their rows that had changed were stored."""
    found = {}
    for name, parameter in module.named_parameters():
        if (rows := tensors.get(f"{prefix}{name}/rows")) is not None:
            values = tensors[f"{prefix}{name}/values"]
            found[name] = torch.zeros_like(parameter).index_copy(0, rows, values)
    return found


def _head_directions(state: OldState, plan: HealPlan, loaded: Loaded) -> Geometry:
    """Its changes of output rows are coordinates in directions that it found on held-out lines."""
    network = loaded.network
    lead = leading_id(plan.tokenizer, config=None)  # those releases did not ask it
    rows, length = (4, 96) if network.device.type == "cpu" else (16, 256)
    length = min(length, longest_context(network.model) - 1)
    encoded = plan.tokenizer.engine.iterate(_held_out(state.lines))
    stream = np.array([token for ids in encoded for token in (*ids, lead)])
    states = []
    for start in range(0, len(stream), rows * length)[: state.held_out_batches]:
        part = stream[start : start + rows * length]
        width = min(length, len(part))
        lines = part[: len(part) // width * width].reshape(-1, width).tolist()
        given = Tokens.of([[lead, *line[:-1]] for line in lines], network.device)
        states.append(network.predicted(given, given)[1].flatten(0, 1).cpu())
    own = torch.cat(states)
    return Geometry.of(own, own[:0], network.logit_rule.factor)
