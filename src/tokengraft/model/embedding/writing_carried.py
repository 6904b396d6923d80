"""Putting carried rows into the copy of a checkpoint, and untying it if the source is untied."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tokengraft.errors import InputError
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.formats.safetensors_file import StoredTensor, read_tensors
from tokengraft.model.embedding.carrying import AdaptedModel, Fit, RowTransfer
from tokengraft.model.embedding.initialise import NewTokens, blend_for
from tokengraft.model.embedding.planning import EmbedPlan
from tokengraft.model.embedding.untying import add_head, check_may_untie, write_untied_config
from tokengraft.model.layer_changes import (
    LAYER_CHANGES,
    LayerChanges,
    merge_layer_changes,
    read_layer_changes,
)
from tokengraft.model.layout import Layout, Role, TokenTensor, is_copy
from tokengraft.model.layout.description import predicts
from tokengraft.model.layout.kinds import is_drafter, kind_of
from tokengraft.model.record import short_name


@dataclass(frozen=True)
class CarryPlan:
    transfer: RowTransfer
    # By the name in the result: the member's matrix, the healed one, and the fit between them.
    matrices: dict[str, tuple[TokenTensor, StoredTensor, Fit]]
    new_head: str | None  # where the member is tied and the healed model is not
    layers: LayerChanges  # by the member's names

    @property
    def likeness(self) -> float:
        return min(fit.likeness for _, _, fit in self.matrices.values())

    @property
    def source_name(self) -> str:
        return self.transfer.source.checkpoint.name

    @property
    def record(self) -> dict[str, Any]:
        record: dict[str, Any] = {"carried_from": short_name(self.source_name)}
        if self.transfer.healed_survivors:
            record["healed_survivor_ids"] = sorted(self.transfer.healed_survivors)
        return record | ({"untied": True} if self.new_head else {})


def plan_carrying(
    healed: AdaptedModel, plan: EmbedPlan, runtimes: Sequence[str]
) -> CarryPlan | None:
    """Refuses a model of another family. A drafter with rows of its own kind gets none carried."""
    if not is_drafter(plan.host.checkpoint):
        carried = _fit_matrices(healed, plan, _head_to_add(healed, plan, runtimes))
        return replace(carried, layers=_layer_changes(healed, plan.host.checkpoint))
    with suppress(InputError):
        if plan.host.layout.has_input_table:
            return _fit_matrices(healed, plan, None)
    return None


def _is_tied(plan: EmbedPlan) -> bool:
    layout = plan.host.layout
    folder = plan.host.checkpoint.folder
    return all(is_copy(folder, layout.embedding, head, plan.earlier) for head in layout.heads)


def _head_to_add(healed: AdaptedModel, plan: EmbedPlan, runtimes: Sequence[str]) -> str | None:
    checkpoint = plan.host.checkpoint
    if not (_is_tied(plan) and healed.has_own_head and kind_of(checkpoint) == "causal"):
        return None
    remedy = f"It would get one from {healed.checkpoint.name}. Add --no-carry, and heal it itself."
    check_may_untie(checkpoint, runtimes, remedy)
    return (plan.host.layout.heads or healed.layout.heads)[0].name


def _fit_matrices(healed: AdaptedModel, plan: EmbedPlan, new_head: str | None) -> CarryPlan:
    checkpoint = plan.host.checkpoint
    layout = plan.host.layout
    transfer = RowTransfer(healed, checkpoint.name, plan.host.vocabulary, plan.adapted)
    tensors = {tensor.name: tensor for tensor in layout.tensors}
    if new_head:
        tensors.setdefault(new_head, TokenTensor(layout.embedding, Role.HEAD))
    stays_tied = _is_tied(plan) and not new_head
    matrices = {}
    for name, tensor in tensors.items():
        is_tied_copy = stays_tied and tensor.stored in layout.heads
        if partner := healed.partner(layout.tensors[0] if is_tied_copy else tensor):
            read = partial(tensor.stored.read_rows, checkpoint.folder)
            matrices[name] = (tensor, partner, transfer.fit(name, read, tensor.rows, partner))
    return CarryPlan(transfer, matrices, new_head, {})


def _layer_changes(healed: AdaptedModel, member: Checkpoint) -> LayerChanges:
    """The healed rows were trained with these, and do not serve without them."""
    source = healed.checkpoint
    source.fetch([name for name in source.listing if name == LAYER_CHANGES])
    changes = {}
    for name, (left, right) in read_layer_changes(source.folder).items():
        shape = (len(left), right.shape[1])
        fitting = [t for t in member.tensors.values() if t.shape == shape and t.is_float]
        found = member.tensors.get(name) or _named_alike(name, fitting)
        if found not in fitting or member.is_quantized:
            raise InputError(
                f"{source.name} was healed with --layers, and {member.name} has no unquantized "
                f"matrix like its {name}. Embed the model before it is quantized, or add "
                "--no-carry and heal it itself."
            )
        assert found
        changes[found.name] = (left, right)
    return changes


def _named_alike(name: str, tensors: Sequence[StoredTensor]) -> StoredTensor | None:
    """The only one whose name is the same from the layer's number on."""
    ending = re.sub(r"^.*?(?=\.\d+\.)", "", name)
    found = [tensor for tensor in tensors if tensor.name.endswith(ending)]
    return found[0] if len(found) == 1 else None


def write_carried(
    carried: CarryPlan,
    checkpoint: Checkpoint,
    layout: Layout,
    tokens: NewTokens,
    method: str,
    staged: Path,
) -> None:
    def written(file: str, name: str) -> StoredTensor:
        return next(each for each in read_tensors(staged / file) if each.name == name)

    if carried.new_head:
        write_untied_config(staged)
        if carried.new_head not in checkpoint.tensors:
            embedding = written(layout.embedding.file, layout.embedding.name)
            add_head(checkpoint, embedding, carried.new_head, staged)
    for name, (tensor, partner, fit) in carried.matrices.items():
        target = written(tensor.stored.file, name)
        read = partial(tensor.stored.read_rows, checkpoint.folder)
        blend = blend_for(method, predicts(checkpoint.folder, layout, tensor))
        for ids, values in carried.transfer.rows(read, partner, fit, tokens, blend):
            target.write_rows(staged, ids, values)
    merge_layer_changes(staged, carried.layers)
