"""The rows that `heal` trains: where they start, and what has been learned."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn

from tokengraft.model.healing.deltas import Delta, Rates, Selection, Spellings
from tokengraft.model.healing.encoder_initialisation import MeaningRegression
from tokengraft.model.healing.output_initialisation import Geometry
from tokengraft.model.healing.plan import HealPlan
from tokengraft.model.healing.saving import OUTPUT, Matrices
from tokengraft.model.running.memory import recomputed, release_memory
from tokengraft.model.running.network import MAIN

_READ = Rates(own=0.06, network=0.004, hidden=256)
_WRITTEN = Rates(own=0.0001, network=0.004, reach=0.3)
# An encoder's rows start closer, from the regression.
_ENCODED = Rates(own=0.064, network=0.0013, hidden=256)
_VALUES_ON_A_CPU = 1 << 24  # that the changes may hold there
_BLOCK_ON_A_CPU = 8192  # tokens, whose changes are computed at one time
_SAMPLED_ROWS = 4096
_LEAST_DEVIATION = 1e-8  # a table may be all zeros


@dataclass(frozen=True)
class Spread:
    """How the rows of a matrix lie."""

    centre: Tensor
    deviation: float

    @classmethod
    def of(cls, matrices: Matrices, name: str) -> "Spread":
        count = matrices.stored(name).rows
        sample = matrices.rows(name, np.arange(0, count, count // _SAMPLED_ROWS + 1))
        return cls(sample.mean(0), max(sample.std(0).mean().item(), _LEAST_DEVIATION))


def input_basis(pieces: Tensor, rank: int) -> Tensor:
    """The directions in which a table's rows may move: all, or the principal ones of the pieces."""
    width = pieces.shape[1]
    if rank >= width:
        return torch.eye(width)
    sample = pieces[:: len(pieces) // _SAMPLED_ROWS + 1]
    if width > 2 * len(sample):  # such as Gemma 4's table for all layers at once
        directions: Tensor = torch.linalg.svd(sample, full_matrices=False)[2][:rank]
    else:
        directions = torch.linalg.eigh(sample.T @ sample)[1][:, -rank:].T
    return directions


class TrainedRows(nn.Module):
    """For each matrix, a row for each trained token. A slot is a token's number among those."""

    movable: Tensor

    def __init__(
        self, plan: HealPlan, spellings: Spellings, matrices: Matrices, geometry: Geometry | None
    ) -> None:
        """`geometry` is that of the head, if there is one."""
        super().__init__()
        self.ids = plan.trained_ids
        self._precisions = {name: matrices.precision(name) for name in matrices.tensors}
        self.is_tied = geometry is not None and OUTPUT not in matrices.tensors
        slots = np.arange(len(spellings))
        block = _BLOCK_ON_A_CPU if plan.sizes.is_for_cpu else len(slots) + 1
        self._blocks = list(map(spellings.select, np.split(slots, slots[block::block])))
        self.starts = nn.Module()
        for name, precision in self._precisions.items():
            self.starts.register_buffer(name, matrices.rows(name, self.ids).to(precision))
        # Without a text to write, nothing can teach a token that the host spells as unknown.
        is_taught = [token not in plan.unknown or "next-token" in plan.losses for token in self.ids]
        self.register_buffer("movable", torch.tensor(is_taught, dtype=torch.bool))

        tables = [name for name in matrices.tensors if name != OUTPUT]
        rank = 1 << 30
        if plan.sizes.is_for_cpu:
            vectors = len(spellings) * (len(tables) + bool(geometry))
            rank = max(_VALUES_ON_A_CPU // max(vectors, 1), 16)
        self.deltas = nn.ModuleDict()
        for name in tables:
            spread = Spread.of(matrices, name)
            pieces = matrices.rows(name, spellings.distinct)
            basis = spread.deviation * input_basis(pieces, rank)
            pieces -= spread.centre
            lens = None
            if geometry and self.is_tied and name == MAIN:
                # The head is sensitive to few directions of a row, so a tied row can serve both.
                lens = torch.eye(basis.shape[1]) - geometry.seen_by_head()
            rates = _READ if geometry else _ENCODED
            self.deltas[name] = Delta(spellings, pieces, spread.deviation, basis, rates, lens)
        if geometry:
            spread = Spread.of(matrices, OUTPUT)
            pieces = matrices.rows(OUTPUT, spellings.distinct) - spread.centre
            basis = geometry.basis(rank)
            self.deltas[OUTPUT] = Delta(spellings, pieces, spread.deviation, basis, _WRITTEN)
        self.regression: MeaningRegression | None = None

    def start(self, name: str) -> Tensor:
        return self.starts.get_buffer(MAIN if self.is_tied and name == OUTPUT else name)

    def all_of(self, name: str) -> list[Tensor]:
        """Every trained row of one matrix, as it is now, in blocks."""
        if self._blocks[0].slots.device != self.movable.device:
            self._blocks = send_to_device(self._blocks, self.movable.device)
        if len(self._blocks) == 1:
            return [self.of(name, self._blocks[0])]
        release_memory(self.movable.device)  # the last step's blocks left holes in the heap
        return [recomputed(self.of, name, block) for block in self._blocks]

    def of(self, name: str, tokens: Selection) -> Tensor:
        """Some rows of one matrix, as they are now."""
        start = self.start(name)[tokens.slots]
        is_both = self.is_tied and name in (MAIN, OUTPUT)
        change: Tensor = self.deltas[MAIN if is_both else name](tokens)
        if is_both:
            change += self.deltas[OUTPUT](tokens)
        if self.regression and name == MAIN:
            change += self.regression(tokens.slots, start)
        return change.mul_(self.movable[tokens.slots, None]).add_(start)

    @torch.no_grad()
    def as_stored(self) -> dict[str, Tensor]:
        """Every row, rounded as the files will hold it."""
        return {
            name: torch.cat([block.to(precision) for block in self.all_of(name)])
            for name, precision in self._precisions.items()
        }

    def start_from(self, rows: Mapping[str, Tensor]) -> None:
        for name, values in rows.items():
            self.start(name).copy_(values)

    def groups(self) -> Iterator[dict[str, Any]]:
        """For the optimizer."""
        for delta in self.deltas.values():
            yield from delta.groups()  # type: ignore[operator]
        if self.regression:
            yield {"params": list(self.regression.parameters()), "peak": _ENCODED.network}
