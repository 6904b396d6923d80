"""The rows that `heal` trains, as they stand in the loaded model."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tokengraft.model.healing.deltas import Pieces
from tokengraft.model.network import Network, Tokens

RowsOf = Callable[[Tensor], Tensor]  # from slots, which number the trained rows
_BLOCK_VALUES = 1 << 22
_STEADY_VALUES = 1 << 25  # that the changes may hold, beside a share of the model's size
_SAMPLED_ROWS = 4096


class Rows:
    def __init__(self, network: Network, pieces: Mapping[int, Sequence[int]], untie: bool) -> None:
        """`pieces` are surviving tokens. A survivor that is trained is its own piece."""
        self.network, device = network, network.device
        if untie and network.tied:
            network.head.weight, network.tied = copy.deepcopy(network.head.weight), False
        self.ids = torch.tensor(list(pieces), device=device)
        self.first = torch.tensor([each[0] for each in pieces.values()], device=device)
        self.slot_of = torch.full((len(network.matrix),), -1, device=device)
        self.slot_of[self.ids] = torch.arange(len(pieces), device=device)
        self.pieces = Pieces(list(pieces.values()), network.matrix)
        self.matrices = {"input": network.matrix.data}
        if network.head and not network.tied:
            self.matrices["output"] = network.head.weight.data
        self.output = self.matrices.get("output", network.matrix.data)
        self.blocks = torch.arange(len(pieces), device=device).split(
            max(2 * _BLOCK_VALUES // self.output.shape[1], 1)
        )

    def inputs(self, slots: Tensor) -> Tensor:
        return self.matrices["input"][self.ids[slots]].float()

    def outputs(self, slots: Tensor) -> Tensor:
        return self.output[self.ids[slots]].float()

    def read_as(self, tokens: Tokens, rows_of: RowsOf) -> Tokens:
        """These tokens, with the trained ones' rows from a function."""
        slots = self.slot_of[tokens.ids]
        is_trained = (slots >= 0) & tokens.mask
        distinct, which = slots[is_trained].unique(return_inverse=True)
        local = torch.full_like(slots, -1).masked_scatter(is_trained, which)
        return replace(tokens, slots=local, rows=rows_of(distinct) if len(distinct) else None)

    @torch.no_grad()
    def fold(self, inputs: RowsOf, outputs: RowsOf) -> None:
        """Put rows into the model's own matrices. A tied head takes the input rows."""
        for slots in self.blocks:
            values = [each(slots) for each in (inputs, outputs)[: len(self.matrices)]]
            for matrix, rows in zip(self.matrices.values(), values, strict=True):
                matrix[self.ids[slots]] = rows.to(matrix.dtype)

    def taken(self) -> dict[str, Tensor]:
        return {name: matrix[self.ids].cpu() for name, matrix in self.matrices.items()}

    def put(self, tensors: Mapping[str, Tensor]) -> None:
        for name, matrix in self.matrices.items():
            matrix[self.ids] = tensors[name].to(matrix)

    def values(self, name: str, slots: slice) -> np.ndarray:
        matrix = self.output if name == "output" else self.matrices[name]
        return matrix[self.ids[slots]].float().cpu().numpy()

    @property
    def rank(self) -> int:
        """Of a change: full, unless its tables and their moments would rival the model in size."""
        weights = sum(parameter.numel() for parameter in self.network.model.parameters())
        values = (_STEADY_VALUES + weights // 128) // (2 if self.network.head else 1)
        return max(values // self.pieces.parts, 16)

    def input_basis(self) -> Tensor:
        """In deviations of the embedding: the axes, or else its main directions."""
        matrix, deviation = self.matrices["input"], self.pieces.deviation
        if self.rank >= matrix.shape[1]:
            return deviation * torch.eye(matrix.shape[1], device=matrix.device)
        sample = self.pieces.rows[:: len(self.pieces.rows) // _SAMPLED_ROWS + 1].float().cpu()
        directions: Tensor = torch.linalg.eigh(sample.T @ sample)[1][:, -self.rank :].T
        return deviation * directions.to(matrix.device)
