"""What an encoder makes of each new token's pieces, as a second source for its row.

A row made of pieces loses what only the whole word means, and a short run meets few of the rare
words. One pass without gradients reaches them all. Surviving tokens show which row gives which
sense, so a ridge regression on them leads from a new token's sense back to a row.
"""

import time
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tokengraft.model.healing.healer import Healer
from tokengraft.model.network import Tokens
from tokengraft.model.pooling import pooled

_ROUNDS = 16  # each takes the next most frequent new tokens, and some survivors
_SURVIVORS = 8192
_MOST_PIECES = 12
_BATCH = 128
_RIDGE = 0.02
_HIDDEN = 256
_GATE = 0.5


@torch.no_grad()
def _senses_of(healer: Healer, spellings: Sequence[Sequence[int]]) -> Tensor:
    """The mean of the last states, for each spelling alone."""
    network, (before, after) = healer.network, healer.encoder_frame
    order, senses = np.argsort([*map(len, spellings)], kind="stable"), []
    for batch in np.split(order, range(_BATCH, len(order), _BATCH)):
        lines = [[*before, *spellings[at][:_MOST_PIECES], *after] for at in batch]
        tokens = Tokens.of(lines, network.device)
        senses.append(pooled(network.encoded(tokens).float(), tokens.mask, "mean"))
    return torch.cat(senses)[np.argsort(order)]


def _survivors(healer: Healer) -> np.ndarray:
    """The corpus's most frequent ones, and as many from all over the vocabulary."""
    counts, job = healer.text.counts, healer.job
    texts = job.tokenizer.vocabulary.texts
    kept = np.array([t for t, text in enumerate(texts) if text and t not in job.changes.pieces])
    frequent = kept[np.argsort(-counts[kept], kind="stable")[: _SURVIVORS // 2]]
    spread = kept[:: len(kept) // (_SURVIVORS // 2) + 1]
    return np.random.default_rng(0).permutation(np.union1d(frequent[counts[frequent] > 0], spread))


class MeaningRegression(nn.Module):
    """A change of the rows. It starts as the regression's, and learns how far to trust it."""

    def __init__(self, healer: Healer, rounds: int, seconds: float) -> None:
        """With `rounds` of 0, it takes as many as fit in `seconds`."""
        super().__init__()
        self._rows, matrix, deadline = (
            healer.rows,
            healer.network.matrix,
            time.monotonic() + seconds,
        )
        ids, spellings = np.array(list(healer.job.pieces)), list(healer.job.pieces.values())
        order = np.argsort(-healer.text.counts[ids], kind="stable")
        order = order[[len(spellings[slot]) > 1 for slot in order]]
        survivors, examples = np.array_split(_survivors(healer), _ROUNDS), []
        self._senses = matrix.new_zeros(len(ids), _senses_of(healer, spellings[:1]).shape[1])
        for slots, some in zip(np.array_split(order, _ROUNDS), survivors, strict=True):
            senses = _senses_of(healer, [*(spellings[s] for s in slots), *some[:, None].tolist()])
            self._senses[slots] = senses[: len(slots)].to(matrix.dtype)
            examples.append(senses[len(slots) :])
            if len(examples) == rounds or (not rounds and time.monotonic() > deadline):
                break
        self.rounds = len(examples)
        self._fit(torch.cat(examples), matrix[np.concatenate(survivors[: self.rounds])].float())
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self.read = nn.Linear(self._senses.shape[1] + matrix.shape[1], _HIDDEN)
        self.gates, self.write = nn.Linear(_HIDDEN, 2), nn.Linear(_HIDDEN, matrix.shape[1])
        for parameter in (*self.gates.parameters(), *self.write.parameters()):
            nn.init.zeros_(parameter)

    def _fit(self, senses: Tensor, rows: Tensor) -> None:
        self._centre = senses.mean(0)
        self._deviation = (senses - self._centre).std().clamp(min=1e-9)
        given = ((senses - self._centre) / self._deviation).cpu()
        ridge = _RIDGE * _SURVIVORS * torch.eye(given.shape[1])
        targets = given.T @ (rows - rows.mean(0)).cpu()
        self._to_rows = torch.linalg.solve(given.T @ given + ridge, targets).to(rows.device)

    def forward(self, slots: Tensor) -> Tensor:
        pieces, senses = self._rows.pieces, self._senses[slots].float()
        was_read = senses.any(1, keepdim=True)
        senses = (senses - self._centre) / self._deviation
        given = self._rows.inputs(slots) - pieces.centre
        states = functional.gelu(self.read(torch.cat([senses, given / pieces.deviation], 1)))
        trust, loudness = (_GATE * self.gates(states)).split(1, 1)
        change = (1 + trust) * (senses @ self._to_rows) + loudness * given
        result: Tensor = was_read * (change + pieces.deviation * self.write(states))
        return result
