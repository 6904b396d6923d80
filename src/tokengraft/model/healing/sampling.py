"""Sampling from the host, pruned tokens included, with the loaded model's own `generate`."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tokengraft.model.healing.batches import StandIns, free_ids
from tokengraft.model.healing.teacher import Teacher
from tokengraft.model.running.loading import trial
from tokengraft.model.running.lookups import Tokens
from tokengraft.model.running.network import UnsupportedError


class _Manner(NamedTuple):
    temperature: float
    candidates: int
    least_share: float  # of the likeliest token's probability


_USUAL = _Manner(0.7, 40, 0.02)
_SEEKING = _Manner(1.0, 200, 0.002)
_PUSH = 2.5
_NOISES = 251  # for each step of a text; a token takes the one at its id modulo this


@dataclass(frozen=True)
class Prompt:
    places: np.ndarray  # its tokens, as `Host.places` has them
    seed: Sequence[int]  # on which alone the text depends, and not on the others in its batch


class PrunedSeeker:
    """Makes the host use many pruned tokens, each where it fits best, and once in a text.

    Their logits are pushed harder with each token that is none of them. So their share of a text is
    about the same for any host, however rare they are.
    """

    def __init__(self, texts: int, survivors: int, columns: int, device: torch.device) -> None:
        self._survivors = survivors
        self._pruned = torch.arange(survivors, columns, device=device)
        self._push = torch.zeros(texts, 1, device=device)
        self._is_used = torch.zeros(texts, len(self._pruned), dtype=torch.bool, device=device)

    def drawn(self, logits: Tensor, noise: Tensor) -> Tensor:
        self._push += _PUSH
        logits[:, self._survivors :].add_(self._push).masked_fill_(self._is_used, -torch.inf)
        column = _drawn(logits, noise, _SEEKING)
        self._push.masked_fill_(column[:, None] >= self._survivors, 0)
        self._is_used |= column[:, None] == self._pruned
        return column


def can_generate(model: Any, lead: Sequence[int]) -> bool:
    """Some models generate only beside an image or a sound."""
    from transformers import GenerationConfig

    model.generation_config = GenerationConfig(pad_token_id=lead[0])  # without its own penalties
    ids = torch.tensor([[*lead, 20, 21]] * 2, device=model.device)
    mask = torch.ones_like(ids)
    mask[0, 0] = 0
    try:
        with trial("it cannot generate"):
            model.generate(ids, attention_mask=mask, max_new_tokens=2)
    except UnsupportedError:
        return False
    return True


@torch.no_grad()
def sample(
    teacher: Teacher,
    prompts: Sequence[Prompt],
    tokens: int,
    is_barred: np.ndarray,
    ends: Collection[int],
    seeks_pruned: bool,
) -> list[list[int]]:
    """The columns of the host's logits that it writes after each prompt.

    transformers keeps the cache, and is told which id comes next. For a pruned token that is an id
    which no other text writes in that step, and which has that token's rows for the step.
    """
    network = teacher.network
    device = network.device
    survivors = network.logit_count
    stand_ins = StandIns([prompt.places for prompt in prompts], survivors)
    reversed_prompts = Tokens.of([stand_ins(p.places)[::-1].tolist() for p in prompts], device)
    spare_ids = torch.from_numpy(free_ids(2 * len(prompts), np.array([*ends]), survivors)).to(
        device
    )
    barred = torch.from_numpy(is_barred).to(device)
    drawn: Callable[[Tensor, Tensor], Tensor] = _drawn
    if seeks_pruned:
        drawn = PrunedSeeker(len(prompts), survivors, len(is_barred), device).drawn
    draws = [
        np.random.default_rng(prompt.seed).gumbel(size=(tokens, _NOISES)) for prompt in prompts
    ]
    noise = torch.from_numpy(np.array(draws, dtype=np.float32)).to(device)
    chosen: list[Tensor] = []

    def read(ids: Tensor, slots: Tensor) -> None:
        with_rows = replace(reversed_prompts, replaced=ids, rows=teacher.rows(slots))
        stack.enter_context(network.reading(with_rows))

    def choose(_: Tensor, scores: Tensor) -> Tensor:
        hidden = states[-1].reshape(len(scores), -1, states[-1].shape[-1])[:, -1]
        states.clear()
        logits = teacher.with_pruned(scores, hidden).masked_fill_(barred, -torch.inf)
        column = drawn(logits, noise[:, len(chosen)])
        chosen.append(column)
        if logits.shape[1] > survivors:
            is_taken = (spare_ids[:, None] == column).any(1)
            borrowed = spare_ids[is_taken.argsort(stable=True)[: len(column)]]
            read(borrowed, (column - survivors).clamp(min=0))
            column = torch.where(column < survivors, column, borrowed)
        return torch.full_like(scores, -torch.inf).scatter_(1, column[:, None], 0.0)

    with ExitStack() as stack, teacher.layers.switched_off(), network.watching_head() as states:
        if len(stand_ins.ids):
            read(*(torch.from_numpy(each).to(device) for each in (stand_ins.ids, stand_ins.slots)))
        network.model.generate(
            reversed_prompts.ids.flip(1),
            attention_mask=reversed_prompts.mask.flip(1).long(),
            max_new_tokens=tokens,
            eos_token_id=sorted(ends),
            logits_processor=[choose],
            synced_gpus=hasattr(network.model, "unshard"),  # every pass needs every process
        )
    written: list[list[int]] = torch.stack(chosen, 1).tolist()
    return written


def _drawn(logits: Tensor, noise: Tensor, manner: _Manner = _USUAL) -> Tensor:
    """The largest of the logits plus Gumbel noise is a sample from their softmax."""
    best, columns = logits.topk(min(manner.candidates, logits.shape[1]))
    best = (best - best[:, :1]) / manner.temperature
    best = best.masked_fill(best.exp() < manner.least_share, -torch.inf)
    best += noise.gather(1, columns % _NOISES)
    return columns.gather(1, best.argmax(1, keepdim=True))[:, 0]
