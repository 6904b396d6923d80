"""A start for an encoder's new rows, from what the encoder makes of each token's pieces.

A mean of pieces loses what only the whole word means, and a short run meets few of the rare words.
So each new token's pieces are encoded alone, which gives a vector for its meaning. The same is done
for surviving tokens, whose rows are known. A ridge regression from their meanings to their rows
then predicts the new tokens' rows.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tokengraft.model.healing.plan import HealPlan
from tokengraft.model.healing.saving import Matrices
from tokengraft.model.running.framing import frame_of
from tokengraft.model.running.lookups import Tokens
from tokengraft.model.running.network import MAIN, Network
from tokengraft.model.running.pooling import pooled

_ROUNDS = 16  # each takes the next most frequent new tokens, and some survivors
_SURVIVORS = 8192
_MOST_PIECES = 12
_BATCH = 128
_RIDGE = 0.02
_HIDDEN = 256
_GATE = 0.5


@torch.no_grad()
def _meanings_of(network: Network, plan: HealPlan, runs: Sequence[Sequence[int]]) -> Tensor:
    """The mean of the last states, for each run of pieces alone."""
    before, after = frame_of(plan.tokenizer.engine)
    order = np.argsort([*map(len, runs)], kind="stable")
    meanings = []
    for batch in np.split(order, range(_BATCH, len(order), _BATCH)):
        lines = [[*before, *runs[at][:_MOST_PIECES], *after] for at in batch]
        tokens = Tokens.of(lines, network.device)
        meanings.append(pooled(network.encoded(tokens).float(), tokens.mask, "mean").cpu())
    return torch.cat(meanings)[np.argsort(order)]


def _survivors(plan: HealPlan, rows: int) -> np.ndarray:
    """The corpus's most frequent ones, and as many from all over the vocabulary."""
    texts = plan.tokenizer.vocabulary.texts[:rows]
    kept = np.array([t for t, text in enumerate(texts) if text and t not in plan.trained])
    frequent = kept[np.argsort(-plan.counts[kept], kind="stable")[: _SURVIVORS // 2]]
    spread = kept[:: len(kept) // (_SURVIVORS // 2) + 1]
    chosen = np.union1d(frequent[plan.counts[frequent] > 0], spread)
    return np.random.default_rng(0).permutation(chosen)


class MeaningRegression(nn.Module):
    """A change of the rows. It starts as the regression's, and learns how far to trust it."""

    meanings: Tensor  # standardised; zero for a token that there was no time for
    to_rows: Tensor
    centre: Tensor

    def __init__(self, network: Network, plan: HealPlan, centre: Tensor, deviation: float) -> None:
        """`centre` and `deviation` are those of the table's rows."""
        super().__init__()
        size = _meanings_of(network, plan, [next(iter(plan.trained.values()))]).shape[1]
        self._deviation = deviation
        self.register_buffer("meanings", torch.zeros(len(plan.trained), size))
        self.register_buffer("to_rows", torch.zeros(size, len(centre)))
        self.register_buffer("centre", centre)
        self.read = nn.Linear(size + len(centre), _HIDDEN)
        self.gates = nn.Linear(_HIDDEN, 2)
        self.write = nn.Linear(_HIDDEN, len(centre))
        for parameter in (*self.gates.parameters(), *self.write.parameters()):
            nn.init.zeros_(parameter)

    def fit(
        self,
        network: Network,
        plan: HealPlan,
        matrices: Matrices,
        has_time: Callable[[], bool],
    ) -> None:
        runs = list(plan.trained.values())
        order = np.argsort(-plan.counts[plan.trained_ids], kind="stable")
        order = order[[len(runs[slot]) > 1 for slot in order]]
        survivors = np.array_split(_survivors(plan, matrices.stored(MAIN).rows), _ROUNDS)
        examples = []
        for slots, some in zip(np.array_split(order, _ROUNDS), survivors, strict=True):
            wanted = [*(runs[slot] for slot in slots), *some[:, None].tolist()]
            meanings = _meanings_of(network, plan, wanted)
            self.meanings[slots] = meanings[: len(slots)]
            examples.append(meanings[len(slots) :])
            if not has_time():
                break

        known = torch.cat(examples)
        mean = known.mean(0)
        deviation = (known - mean).std().clamp(min=1e-9)
        was_read = self.meanings.any(1, keepdim=True)
        self.meanings.sub_(mean).div_(deviation).mul_(was_read)
        known = (known - mean) / deviation
        rows = matrices.rows(MAIN, np.concatenate(survivors[: len(examples)]))
        ridge = _RIDGE * _SURVIVORS * torch.eye(known.shape[1])
        self.to_rows[:] = torch.linalg.solve(
            known.T @ known + ridge, known.T @ (rows - rows.mean(0))
        )

    def forward(self, slots: Tensor, rows: Tensor) -> Tensor:
        meanings = self.meanings[slots]
        given = rows - self.centre
        states = functional.gelu(self.read(torch.cat([meanings, given / self._deviation], 1)))
        trust, scale = (_GATE * self.gates(states)).split(1, 1)
        change = (1 + trust) * (meanings @ self.to_rows) + scale * given
        change = change + self._deviation * self.write(states)
        return torch.where(meanings.any(1, keepdim=True), change, 0.0)
