"""What training adds to the rows.

A short run sees most tokens a few times or never, so most of a row's change comes from one small
network that reads its pieces.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tokengraft.arrays import Ragged, spans

MOST_PIECES = 8
_GATE = 0.3


class Selection(NamedTuple):
    """Some of the trained tokens. It is made on the CPU, so that the device is asked nothing."""

    slots: Tensor  # which number the trained tokens
    starts: Tensor  # of each one's pieces in what follows
    lengths: Tensor
    owner: Tensor  # for each piece, its token among `slots`
    place: Tensor  # in that token
    which: Tensor  # among `distinct`
    distinct: Tensor  # among `Spellings.distinct`


class Spellings:
    """The trained tokens by their pieces."""

    def __init__(self, runs: Sequence[Sequence[int]]) -> None:
        half = MOST_PIECES // 2
        kept = Ragged.of_ids(
            [r if len(r) <= MOST_PIECES else [*r[:half], *r[-half:]] for r in runs]
        )
        self.distinct, numbers = np.unique(kept.values, return_inverse=True)
        self._pieces = Ragged(numbers, kept.offsets)

    def __len__(self) -> int:
        return len(self._pieces)

    def select(self, slots: np.ndarray) -> Selection:
        pieces = self._pieces.take(slots)
        lengths = pieces.lengths
        distinct, which = np.unique(pieces.values, return_inverse=True)
        owner = np.repeat(np.arange(len(slots)), lengths)
        place = spans(np.zeros_like(lengths), lengths)
        starts = pieces.offsets[:-1]
        arrays = (slots, starts, lengths, owner, place, which, distinct)
        return Selection(*map(torch.from_numpy, arrays))


class PieceNetwork(nn.Module):
    """Gates a token's pieces and adds a residual. It starts at zero."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.read = nn.Linear(width, hidden)
        self.mix = nn.Linear(hidden, hidden)
        self.places = nn.Parameter(0.3 * torch.randn(2, MOST_PIECES, hidden))
        self.gate = nn.Linear(hidden, 1)
        self.write = nn.Linear(hidden, width)
        for parameter in (*self.gate.parameters(), *self.write.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, rows: Tensor, tokens: Selection) -> tuple[Tensor, Tensor]:
        """From the rows of `tokens.distinct`: a gate for each piece, and a state for each token."""
        look_up = functional.embedding

        def pooled(values: Tensor) -> Tensor:
            sums = values.new_zeros(len(tokens.slots), values.shape[1])
            return sums.index_add(0, tokens.owner, values) * tokens.lengths[:, None].rsqrt()

        from_end = tokens.lengths[tokens.owner] - 1 - tokens.place
        states = look_up(tokens.place, self.places[0]) + look_up(from_end, self.places[1])
        states = states + look_up(tokens.which, self.read(rows))
        whole = self.mix(pooled(functional.gelu(states)))
        states = functional.gelu(states + look_up(tokens.owner, whole))
        return _GATE * self.gate(states)[:, 0].float(), pooled(states)


@dataclass(frozen=True)
class Rates:
    own: float  # in steps of the basis
    network: float
    hidden: int = 128
    reach: float = 1.0  # a factor on the network's output


class Delta(nn.Module):
    """A change of one matrix's rows. Each row's own part is coordinates in `basis`."""

    basis: Tensor
    piece_rows: Tensor
    seen_rows: Tensor  # those through the lens
    scale: Tensor
    lens: Tensor | None

    def __init__(
        self,
        spellings: Spellings,
        piece_rows: Tensor,
        deviation: float,
        basis: Tensor,
        rates: Rates,
        lens: Tensor | None = None,
    ) -> None:
        """`piece_rows` are centred. The whole change is multiplied by the matrix `lens`."""
        super().__init__()
        self._rates = rates
        self.own = nn.Parameter(torch.zeros(len(spellings), len(basis)))
        self.network = PieceNetwork(basis.shape[1], rates.hidden)
        self.register_buffer("basis", (basis if lens is None else basis @ lens).contiguous())
        self.register_buffer("piece_rows", piece_rows / deviation)
        self.register_buffer("scale", torch.tensor(rates.reach * deviation))
        self.register_buffer("lens", lens)
        self.register_buffer("seen_rows", None if lens is None else self.piece_rows @ lens)

    def forward(self, tokens: Selection) -> Tensor:
        rows = self.piece_rows[tokens.distinct]
        gates, states = self.network(rows, tokens)
        write = torch.cat([self.network.write.weight.T, self.network.write.bias[None]])
        if self.lens is not None:  # cheaper here than on a row for each token
            rows = self.seen_rows[tokens.distinct]
            write = write @ self.lens
        change = functional.embedding_bag(
            tokens.which, self.scale * rows, tokens.starts, mode="sum", per_sample_weights=gates
        )
        change += functional.pad(states, (0, 1), value=1.0) @ (self.scale * write)
        return change.add_(functional.embedding(tokens.slots, self.own) @ self.basis)

    def groups(self) -> Iterator[dict[str, Any]]:
        """For the optimizer."""
        yield {"params": [self.own], "peak": self._rates.own}
        yield {"params": list(self.network.parameters()), "peak": self._rates.network}
