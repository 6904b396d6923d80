"""What training adds to the rows.

A short run sees most tokens a few times or never, so most of a row's change is shared: with the
tokens that start or end as it does, and through one small network that reads its pieces.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_MOST_PIECES = 8
_GATE = 0.3


def groups_of(pieces: Sequence[Sequence[int]]) -> Tensor:
    """For each token, its groups: all tokens, and those that start or end as it does."""
    numbers: dict[object, int] = {}
    keys = [
        (
            "all",
            ("count", min(len(p), 8)),
            *((n, *p[:n]) for n in (1, 2, 3)),
            *((-n, *p[-n:]) for n in (1, 2, 3)),
        )
        for p in pieces
    ]
    return torch.tensor([[numbers.setdefault(key, len(numbers)) for key in row] for row in keys])


class Pieces:
    """The trained tokens by their pieces, with those pieces' rows as they were at the start."""

    def __init__(self, pieces: Sequence[Sequence[int]], matrix: Tensor) -> None:
        half, device = _MOST_PIECES // 2, matrix.device
        kept = [p if len(p) <= _MOST_PIECES else [*p[:half], *p[-half:]] for p in pieces]
        table = torch.tensor([[*p, *[p[0]] * (_MOST_PIECES - len(p))] for p in kept], device=device)
        distinct, self.table = table.unique(return_inverse=True)
        self.rows, self.lengths = matrix[distinct], torch.tensor([*map(len, kept)], device=device)
        sample = matrix[:: len(matrix) // 4096 + 1].float()
        self.centre, self.deviation = sample.mean(0), sample.std(0).mean().item()
        groups = groups_of(pieces).to(device)
        is_shared = torch.bincount(groups.flatten()) > 1
        numbers = torch.where(is_shared, is_shared.cumsum(0), 0)  # 0 for a group of one
        self.groups = numbers[groups]

    @property
    def parts(self) -> int:
        """The vectors that a `Delta` holds."""
        return len(self.lengths) + int(self.groups.max()) + 1


class PieceNetwork(nn.Module):
    """Gates a token's pieces and adds a residual. It starts at zero."""

    def __init__(self, pieces: Pieces, hidden: int) -> None:
        super().__init__()
        self._pieces, width = pieces, len(pieces.centre)
        self.read, self.mix = nn.Linear(width, hidden), nn.Linear(hidden, hidden)
        self.places = nn.Parameter(0.3 * torch.randn(2, _MOST_PIECES, hidden))
        self.gate, self.write = nn.Linear(hidden, 1), nn.Linear(hidden, width)
        for parameter in (*self.gate.parameters(), *self.write.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, slots: Tensor) -> Tensor:
        pieces, lengths = self._pieces, self._pieces.lengths[slots]
        is_piece = torch.arange(_MOST_PIECES, device=slots.device) < lengths[:, None]
        owner, place = is_piece.nonzero().T
        distinct, which = pieces.table[slots][is_piece].unique(return_inverse=True)
        rows, starts = pieces.rows[distinct].float() - pieces.centre, lengths.cumsum(0) - lengths
        look_up = functional.embedding

        def pooled(values: Tensor) -> Tensor:
            sums = values.new_zeros(len(slots), values.shape[1]).index_add(0, owner, values)
            return sums * lengths[:, None].rsqrt()

        states = look_up(which, self.read(rows / pieces.deviation))
        states += look_up(place, self.places[0]) + look_up(
            lengths[owner] - 1 - place, self.places[1]
        )
        states = functional.gelu(states + look_up(owner, self.mix(pooled(functional.gelu(states)))))
        gates = _GATE * self.gate(states)[:, 0]
        gated = functional.embedding_bag(which, rows, starts, mode="sum", per_sample_weights=gates)
        result: Tensor = gated + pieces.deviation * self.write(pooled(states))
        return result


@dataclass(frozen=True)
class Rates:
    own: float  # in steps of the basis
    shared: float
    network: float
    hidden: int = 128
    reach: float = 1.0  # a factor on the network's output


class Delta(nn.Module):
    """The own and shared parts are coordinates in `basis`, whose rank bounds the memory.

    With `sparse`, a step touches only the rows that it met.
    """

    def __init__(
        self, pieces: Pieces, basis: Tensor, rates: Rates, sparse: bool, *others: nn.Module
    ) -> None:
        """`others` are further networks from slots to changes."""
        super().__init__()
        self._pieces, self._basis, self._rates, self._sparse = pieces, basis, rates, sparse
        tokens = len(pieces.lengths)
        self.own = nn.Parameter(torch.zeros(tokens, len(basis)))
        self.shared = nn.Parameter(torch.zeros(pieces.parts - tokens, len(basis)))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self.networks = nn.ModuleList([PieceNetwork(pieces, rates.hidden), *others])
        self.to(basis.device)
        tables = [
            {"params": [self.own], "peak": rates.own},
            {"params": [self.shared], "peak": rates.shared},
        ]
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.SparseAdam(tables, betas=(0.5, 0.99))
            if sparse
            else torch.optim.Adam(tables, betas=(0.9, 0.99), fused=True),
            torch.optim.Adam(
                [{"params": self.networks.parameters(), "peak": rates.network}], betas=(0.9, 0.99)
            ),
        ]

    def forward(self, slots: Tensor) -> Tensor:
        groups, sparse = self._pieces.groups[slots], self._sparse
        own = functional.embedding(slots, self.own, sparse=sparse)
        shared = functional.embedding_bag(
            groups, self.shared, mode="sum", sparse=sparse, padding_idx=0
        )
        learned = sum(network(slots) for network in self.networks)
        result: Tensor = (own + shared) @ self._basis + self._rates.reach * learned
        return result

    def step(self, pace: float) -> None:
        """One update, unless the gradient overflowed."""
        gradients = [p.grad for p in self.networks.parameters() if p.grad is not None]
        is_sound = all(gradient.isfinite().all() for gradient in gradients)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * pace
            if is_sound:
                optimizer.step()
            optimizer.zero_grad()

    def _moments(self, parameter: nn.Parameter) -> dict[str, Any]:
        of_tables, of_networks = self._optimizers
        is_table = parameter is self.own or parameter is self.shared
        moments: dict[str, Any] = (of_tables if is_table else of_networks).state[parameter]
        return moments

    def state(self, with_moments: bool) -> dict[str, Tensor]:
        """Only the rows that have changed."""
        tensors = dict[str, Tensor]()
        for name, parameter in self.named_parameters():
            moments = self._moments(parameter) if with_moments else {}
            moved = moments.get("exp_avg_sq", parameter).reshape(len(parameter), -1).any(1)
            rows = (moved | parameter.reshape(len(parameter), -1).any(1)).nonzero()[:, 0]
            tensors |= {
                f"{name}/rows": rows.contiguous(),
                f"{name}/values": parameter.detach()[rows],
            }
            for key, value in moments.items():
                tensors[f"{name}/{key}"] = torch.as_tensor(value) if key == "step" else value[rows]
        return tensors

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name, parameter in self.named_parameters():
            saved = {
                key.partition("/")[2]: value.to(parameter.device)
                for key, value in tensors.items()
                if key.startswith(f"{name}/")
            }
            rows, step = saved.pop("rows"), saved.pop("step", None)
            whole = {
                key: torch.zeros_like(parameter).index_copy(0, rows, v) for key, v in saved.items()
            }
            parameter.data.copy_(whole.pop("values"))
            if step is not None:
                count = step if step.is_floating_point() else int(step)  # SparseAdam's is no tensor
                self._moments(parameter).update(whole, step=count)
