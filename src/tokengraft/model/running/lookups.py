"""Giving a model other rows for some tokens, without touching its weights.

The rows go in at the look-up itself. Whatever an embedding module does next, such as scaling or
normalising, is then done to them too, and is part of their gradient.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class Padded(NamedTuple):
    ids: Tensor
    mask: Tensor


def padded(rows: Sequence[Sequence[int] | np.ndarray]) -> Padded:
    """With each row's last token. A padding token's row may be all zeros, and in Gemma 3n the
    gradient at such a row is not a number, which attention spreads to the whole text."""
    lengths = np.array(list(map(len, rows)))
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.concatenate(rows).astype(np.int64)[mask.cumsum().reshape(mask.shape) - 1]
    return Padded(torch.from_numpy(ids), torch.from_numpy(mask))


@dataclass(frozen=True)
class Tokens:
    """Rows of ids, padded at their ends."""

    ids: Tensor
    mask: Tensor
    replaced: Tensor | None = None  # the ids that have other rows, in rising order
    rows: Mapping[str, Tensor] = field(default_factory=dict)  # those rows, for each input table

    @classmethod
    def of(cls, lines: Sequence[Sequence[int]], device: torch.device) -> Self:
        ids, mask = padded(lines)
        return cls(ids.to(device), mask.to(device))

    def with_replacements(self, table: str, ids: Tensor, looked_up: Tensor) -> Tensor:
        """What a table gave for some ids, with the replaced ones' rows put in."""
        if self.replaced is None or table not in self.rows:
            return looked_up
        replaced = self.replaced.to(ids.device)  # a large model is spread over several
        places = torch.searchsorted(replaced, ids.contiguous()).clamp(max=len(replaced) - 1)
        rows = nn.functional.embedding(places, self.rows[table].to(ids.device))
        is_replaced = replaced[places] == ids
        return torch.where(is_replaced[..., None], rows.to(looked_up.dtype), looked_up)


OnLookup = Callable[[Tensor, Tensor], Tensor]  # from ids and the rows found, to the rows to use


class _Intercepting(TorchFunctionMode):
    def __init__(self, shape: Sequence[int], on_lookup: OnLookup) -> None:
        super().__init__()
        self._shape = shape
        self._on_lookup = on_lookup

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function is nn.functional.embedding:
            ids, matrix = args[:2]
            # Molmo appends its image tokens' rows to the table before it looks anything up.
            if matrix.shape[1:] == self._shape[1:] and len(matrix) >= self._shape[0]:
                return self._on_lookup(ids, result)
        return result


def intercept_lookups(module: nn.Module, shape: Sequence[int], on_lookup: OnLookup) -> None:
    """From now on, `on_lookup` has the last word on what the module finds in a table this large."""

    def forward(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        with _Intercepting(shape, on_lookup):
            return original(*arguments, **keywords)

    module.forward = partial(forward, module.forward)
