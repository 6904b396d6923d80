"""Where in a checkpoint's files the trained matrices stand, and putting healed rows there."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.formats.safetensors_file import StoredTensor
from tokengraft.model.layout import Layout, Role, built, is_copy
from tokengraft.model.running.loading import HALF_PRECISIONS
from tokengraft.model.running.network import MAIN, Network, UnsupportedError

OUTPUT = "output"  # the name of a head that is not tied
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Matrices:
    """The input tables and the head, by name. A tied head is the main input table.

    Rows are read from the files, since the loaded model may lie on many devices.
    """

    folder: Path
    tensors: dict[str, list[StoredTensor]]  # the one that is loaded comes first
    head_bias: StoredTensor | None = None

    def stored(self, name: str) -> StoredTensor:
        return (self.tensors.get(name) or self.tensors[MAIN])[0]

    def precision(self, name: str) -> torch.dtype:
        return HALF_PRECISIONS.get(self.stored(name).dtype, torch.float32)

    def rows(self, name: str, ids: np.ndarray) -> Tensor:
        stored = self.stored(name)
        return torch.from_numpy(stored.read_rows(self.folder, ids.clip(max=stored.rows - 1)))

    def biases(self, ids: np.ndarray) -> Tensor:
        if not self.head_bias:
            return torch.zeros(len(ids))
        return torch.from_numpy(self.head_bias.read_rows(self.folder, ids)[:, 0])


def find_matrices(checkpoint: Checkpoint, layout: Layout, network: Network) -> Matrices:
    model = network.model
    names = built.loaded_names(model, (tensor.name for tensor in layout.tensors))
    matrices = dict(network.tables)
    if network.head and not network.tied:
        matrices[OUTPUT] = network.head_names
    found: dict[str, list[StoredTensor]] = {}
    for name, in_model in matrices.items():
        found[name] = [t for t in layout.stored if names.get(t.name) in in_model]
        if not found[name]:
            raise UnsupportedError("the stored tensor behind one of its embeddings was not found")

    # A tensor that is not run, but is a copy of one that is, stays a copy.
    for other in layout.tensors:
        if any(other.stored in stored for stored in found.values()):
            continue
        originals = [
            n for n, (t, *_) in found.items() if is_copy(checkpoint.folder, other.stored, t)
        ]
        if originals:
            found[originals[-1] if other.role == Role.HEAD else originals[0]].append(other.stored)
        elif other.role == Role.INPUT and other.name in names and network.head:
            raise UnsupportedError(f"text alone does not reach its input table {other.name}")

    tensors = model.state_dict(keep_vars=True)
    bias = getattr(network.head, "bias", None)
    loaded = (t for t in layout.stored if t.name in names)
    head_bias = next((t for t in loaded if tensors[names[t.name]] is bias), None)
    return Matrices(checkpoint.folder, found, head_bias)


def write_rows(matrices: Matrices, ids: np.ndarray, rows: Mapping[str, Tensor]) -> None:
    """Into the checkpoint's own files."""
    for name, tensors in matrices.tensors.items():
        for start in range(0, len(ids), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            values = rows[name][block].float().cpu().numpy()
            for tensor in tensors:
                tensor.write_rows(matrices.folder, ids[block], values)
