"""What reading has to say, beside what it read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Notes:
    hashes: Mapping[str, str] = field(default_factory=dict)  # the SHA-256 of each input
    warnings: Sequence[str] = ()

    def __add__(self, other: "Notes") -> "Notes":
        return Notes({**self.hashes, **other.hashes}, [*self.warnings, *other.warnings])
