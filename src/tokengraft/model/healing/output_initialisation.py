"""Output rows in closed form, from the host's own rows and states.

The host spelled a new token by way of its first piece. So its logit should be that piece's, plus
the log of its share among all tokens that start with the piece. A row can add a constant to a logit
through the direction that gives 1 with every hidden state.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tokengraft.model.healing.head import Head, States
from tokengraft.model.healing.rows import Rows

_UNSEEN = 0.3  # the count of a token that the text lacks
_TEMPER = 0.8  # an exponent on counts, since other text will differ from the corpus
_RIDGE = 0.01
_LEVELS, _ELSEWHERE = (0.0, -0.3, -0.6, 0.3), (0.0, 1.0, 2.0, 4.0, 6.0)
_HEAD_KEEPS = 0.85  # of a tied row's directions, those above this rank in the states' variance
_FLOOR = 0.3  # of the median variance, when directions are scaled to equal effect


@dataclass(frozen=True)
class Geometry:
    """The principal directions of the hidden states that the head is given."""

    variances: Tensor  # rising
    directions: Tensor  # a row for each
    constant: Tensor  # gives a logit of 1 in any text
    elsewhere: Tensor  # gives 0 in the corpus, and -1 in other text

    @classmethod
    def of(cls, own: Tensor, other: Tensor, factor: float) -> Self:
        """`factor` is the model's on its logits."""
        device, both = own.device, torch.cat([own, other]).cpu().double() * factor
        mine, width = both[: len(own)], both.shape[1]
        variances, directions = torch.linalg.eigh(mine.T @ mine / len(mine))
        known = variances[-min(len(mine) // 2 + 1, width) :]  # few states leave the rest at 0
        variances = variances.clamp(min=max(known[0].item(), 1e-6 * known[-1].item()))
        moments = both.T @ both + _RIDGE * len(both) * variances.median() * torch.eye(width)
        sums = torch.stack([both.sum(0), -both[len(own) :].sum(0)], 1)
        found = (variances, directions.T, *torch.linalg.solve(moments, sums).T)
        return cls(*(each.float().to(device) for each in found))

    def seen_by_head(self, change: Tensor) -> Tensor:
        """The part of a change to a row that moves its logits most."""
        border = self.variances[int(_HEAD_KEEPS * len(self.variances))]
        shares = self.variances / (self.variances + border)
        return (change @ self.directions.T * shares) @ self.directions

    def logit_error(self, change: Tensor) -> Tensor:
        """The mean square by which a change to each row moves its logit."""
        return (change @ self.directions.T).square() @ self.variances

    def basis(self, rank: int, constant_step: float) -> Tensor:
        """The main directions, each as long as moves a logit by 1, and the constant."""
        lengths = (self.variances + _FLOOR * self.variances.median()).rsqrt()
        scaled = (self.directions * lengths[:, None])[-rank:]
        return torch.cat([scaled, constant_step * self.constant[None]])


@dataclass(frozen=True, eq=False)
class ClosedForm:
    rows: Rows
    geometry: Geometry
    first_rows: Tensor  # of the distinct first pieces, as they were at the start
    which: Tensor  # of those, for each slot
    offsets: Tensor  # on each slot's logit: in any text, and less that in other text
    applies: Tensor  # not where the host has only its unknown token to go by

    def __call__(self, slots: Tensor) -> Tensor:
        shift = self.offsets[slots] @ torch.stack([self.geometry.constant, self.geometry.elsewhere])
        closed = self.first_rows[self.which[slots]].float() + shift
        return torch.where(self.applies[slots, None], closed, self.rows.outputs(slots))


@torch.no_grad()
def closed_form(
    rows: Rows, head: Head, geometry: Geometry, counts: np.ndarray, known: Tensor, states: States
) -> ClosedForm:
    """Its level in the corpus and in other text is what suits `states` best."""
    weights = torch.tensor((counts + _UNSEEN) ** _TEMPER, dtype=torch.float32, device=known.device)
    is_new, own = rows.first != rows.ids, weights[rows.ids]
    totals = weights.index_add(0, rows.first[is_new], own[is_new])
    shares = (own / totals[rows.first]).log()
    # A surviving piece gives up its extensions' share, but only in text like the corpus.
    anywhere = shares + head.bias[rows.first] - head.bias[rows.ids]
    offsets = torch.stack([anywhere, torch.where(is_new, 0.0, shares)], 1)
    distinct, which = rows.first.unique(return_inverse=True)
    form = ClosedForm(rows, geometry, rows.output[distinct], which, offsets, known)

    mass, logit = head.trained_part(states, form)
    axes = torch.stack([geometry.constant, geometry.elsewhere]) * rows.network.logit_rule.factor
    effects = states.hidden @ axes.T
    trials = torch.tensor([*product(_LEVELS, _ELSEWHERE)], device=known.device)
    if not is_new.all():  # the trials below would move the survivors too, so take a middle one
        middle = trials[len(_ELSEWHERE) // 2]
        return replace(form, offsets=torch.where(is_new[:, None], offsets + middle, offsets))
    losses = [
        head.nats_from(states, mass + shift, logit + shift).sum() for shift in trials @ effects.T
    ]
    return replace(form, offsets=offsets + trials[torch.stack(losses).argmin()])
