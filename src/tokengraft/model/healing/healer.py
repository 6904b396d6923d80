"""Training the new tokens' rows alone, by next-token loss, with all else frozen."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

_LEARNING_RATE = 0.01  # times the typical size of an entry of the matrix
_SHARED_RATE = 0.3  # of that, for what rows have in common
_WARM_UP = 0.02  # of the budget


def _groups(pieces: Sequence[Sequence[int]]) -> torch.Tensor:
    """For each new token, its groups: all tokens, and those that start or end as it does."""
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


class RowChanges(nn.Module):
    """What is added to each new row: a part of its own, and one from each group that it is in.

    A short run sees most tokens a few times or never. Through the groups, what one token learns
    about an ending such as a plural reaches all that share it.
    """

    def __init__(self, pieces: Sequence[Sequence[int]], width: int) -> None:
        super().__init__()
        self.groups: torch.Tensor
        self.register_buffer("groups", _groups(pieces), persistent=False)
        self.own = nn.Parameter(torch.zeros(len(pieces), width))
        self.shared = nn.Parameter(torch.zeros(int(self.groups.max()) + 1, width))

    def forward(self) -> torch.Tensor:
        return self.own + nn.functional.embedding_bag(self.groups, self.shared, mode="sum")


class Healer:
    """Adds the changes by hooks, so that no gradient is kept for the matrices' other rows."""

    def __init__(self, model: Any, pieces: Mapping[int, Sequence[int]]) -> None:
        self.model = model
        embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
        self._ids = torch.tensor(list(pieces), device=model.device)
        self._row_of = torch.full((len(embedding.weight),), -1, device=model.device)
        self._row_of[self._ids] = torch.arange(len(pieces), device=model.device)
        self.tied = head.weight.data_ptr() == embedding.weight.data_ptr()
        matrices = [embedding.weight] if self.tied else [embedding.weight, head.weight]
        self.changes = nn.ModuleList(
            RowChanges(list(pieces.values()), m.shape[1]) for m in matrices
        )
        self.changes.to(model.device)
        groups = []
        for matrix, change in zip(matrices, self.changes, strict=True):
            rate = _LEARNING_RATE * matrix[:20_000].float().std(dim=0).mean().item()
            groups.append({"params": [change.own], "peak": rate})
            groups.append({"params": [change.shared], "peak": rate * _SHARED_RATE})
        self.optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
        # Some models, such as Gemma, scale a row as they look it up.
        looked_up = embedding(self._ids[None, :64]).float().norm()
        self._scale = (looked_up / embedding.weight[self._ids[:64]].float().norm()).nan_to_num(1.0)
        self._current: list[torch.Tensor] = []
        embedding.register_forward_hook(self._change_inputs)
        head.register_forward_hook(self._change_logits)

    def _change_inputs(
        self, _: nn.Module, inputs: tuple[torch.Tensor], output: torch.Tensor
    ) -> torch.Tensor:
        rows = self._row_of[inputs[0]]
        change = (
            nn.functional.embedding(rows.clamp(min=0), self._current[0]) * (rows >= 0)[..., None]
        )
        return torch.add(output, self._scale * change).to(output.dtype)

    def _change_logits(
        self, _: nn.Module, inputs: tuple[torch.Tensor], output: torch.Tensor
    ) -> torch.Tensor:
        change = nn.functional.linear(inputs[0], self._current[-1].to(inputs[0].dtype))
        return output.index_add_(-1, self._ids, change)

    def forward(self, **inputs: Any) -> Any:
        self._current = [change() for change in self.changes]
        return self.model(**inputs, use_cache=False)

    def loss(self, batch: np.ndarray) -> torch.Tensor:
        ids = torch.from_numpy(batch).to(self.model.device, torch.long)
        logits = self.forward(input_ids=ids[:, :-1]).logits
        return nn.functional.cross_entropy(logits.flatten(0, 1).float(), ids[:, 1:].flatten())

    def step(self, loss: torch.Tensor, spent: float) -> float:
        """One update, `spent` of the way through the budget."""
        pace = min(max(spent / _WARM_UP, 0.1), 1.0) * max(1 - spent, 0.02)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * pace
        loss.backward()
        if nn.utils.clip_grad_norm_(self.changes.parameters(), 1.0).isfinite():
            self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        """What to add to the new input rows, and to the new output rows."""
        with torch.no_grad():
            return self.changes[0]().cpu().numpy(), self.changes[-1]().cpu().numpy()

    def state(self) -> dict[str, torch.Tensor]:
        tensors = {}
        for name, parameter in self.changes.named_parameters():
            tensors[name] = parameter.detach()
            tensors |= {
                f"{name}/{key}": value for key, value in self.optimizer.state[parameter].items()
            }
        return tensors

    def restore(self, tensors: Mapping[str, torch.Tensor]) -> None:
        for name, parameter in self.changes.named_parameters():
            parameter.data.copy_(tensors[name])
            self.optimizer.state[parameter] = {
                key.partition("/")[2]: value.to(parameter.device)
                for key, value in tensors.items()
                if key.startswith(f"{name}/")
            }
