"""A stored tensor that has a row for each token, and what it is for."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np

from tokengraft.formats.safetensors_file import StoredTensor

_COMPARED_ROWS = 16


class Role(IntEnum):
    INPUT = 0  # a table in which the model looks tokens up
    HEAD = 1  # a matrix that gives each token its logit
    BIAS = 2
    INTEGERS = 3  # such as the experts to which DeepSeek-V4 sends each token


@dataclass(frozen=True)
class TokenTensor:
    stored: StoredTensor
    role: Role
    is_tied: bool = False  # an input table that is known to serve as the head too
    is_further: bool = False  # it serves multi-token prediction, not the model's own next token

    @property
    def name(self) -> str:
        return self.stored.name

    @property
    def rows(self) -> int:
        return self.stored.rows


def is_copy(
    folder: Path, first: StoredTensor, second: StoredTensor, trained: Sequence[int] = ()
) -> bool:
    """Whether two tensors hold the same values, by a sample of their rows.

    A head that was untied for healing differs from the embedding only in the `trained` rows.
    """
    last = min(first.rows, second.rows) - 1
    spread = np.linspace(0, last, _COMPARED_ROWS).astype(int)
    rows = np.unique([*spread, *(row for row in trained[:_COMPARED_ROWS] if row <= last)])
    return np.array_equal(first.read_rows(folder, rows), second.read_rows(folder, rows))
