"""What an operation does to the ids. Every check, record and model follows this one plan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class IdPlan:
    size: int  # of the result
    of_host: np.ndarray  # for each of the host's ids, its spelling's id in the result, or -1
    pruned: frozenset[int]  # host ids that were freed, those whose spelling came back included
    grafted: Sequence[int]  # the result's ids of the new tokens, in the order of their entry

    @property
    def freed(self) -> list[int]:
        """The host's ids whose spelling is gone."""
        return sorted(token for token in self.pruned if self.of_host[token] < 0)

    @property
    def moved(self) -> list[int]:
        """The host's ids whose spelling has another id now."""
        return [old for old, new in enumerate(self.of_host.tolist()) if new not in (old, -1)]

    @property
    def appended(self) -> range:
        return range(len(self.of_host), self.size)

    def translated(self, encodings: Sequence[list[int]]) -> Sequence[list[int]]:
        """The host's encodings in the result's ids, where those have closed up."""
        if self.size >= len(self.of_host):
            return encodings
        return [self.of_host[ids].tolist() for ids in encodings]

    @property
    def fresh(self) -> list[int]:
        """The result's ids of spellings that the host did not have."""
        return sorted(set(self.grafted).difference(self.of_host[list(self.pruned)].tolist()))
