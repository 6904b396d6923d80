"""Many short sequences in two flat arrays, the form that compiled loops take."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """All positions of the given ranges: starts 5, 9 and lengths 2, 1 give 5, 6, 9."""
    offsets = offsets_of(lengths)
    positions = np.repeat(starts - offsets[:-1], lengths)
    positions += np.arange(offsets[-1])
    return positions


@dataclass(frozen=True)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`, and the rows cover all of `values`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of_bytes(cls, rows: Sequence[bytes]) -> "Ragged":
        lengths = np.fromiter(map(len, rows), dtype=np.int64, count=len(rows))
        return cls(np.frombuffer(bytearray().join(rows), dtype=np.uint8), offsets_of(lengths))

    @classmethod
    def of_texts(cls, rows: Collection[str]) -> "Ragged":
        """Rows of UTF-8 bytes."""
        data = np.frombuffer("".join(rows).encode(), dtype=np.uint8)
        starts = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))
        return cls(data, starts[offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))])

    @classmethod
    def of_ids(cls, rows: Sequence[Sequence[int]]) -> "Ragged":
        lengths = np.fromiter(map(len, rows), dtype=np.int64, count=len(rows))
        values = np.array([value for row in rows for value in row], dtype=np.int32)
        return cls(values, offsets_of(lengths))

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> "Ragged":
        return cls(
            np.concatenate([part.values for part in parts]),
            offsets_of(np.concatenate([part.lengths for part in parts])),
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def rows(self) -> list[list[int]]:
        values = self.values.tolist()
        return [values[start:end] for start, end in pairwise(self.offsets.tolist())]

    def byte_rows(self) -> list[bytes]:
        data = self.values.tobytes()
        return [data[start:end] for start, end in pairwise(self.offsets.tolist())]

    def part(self, start: int, end: int) -> "Ragged":
        offsets = self.offsets[start : end + 1]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def batches(self, rows: int) -> list["Ragged"]:
        """At least one batch, each of at most so many rows."""
        return [self.part(start, start + rows) for start in range(0, len(self) or 1, rows)]

    def take(self, rows: np.ndarray) -> "Ragged":
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return Ragged(self.values[spans(starts, lengths)], offsets_of(lengths))

    def where(self, keep: np.ndarray) -> "Ragged":
        """The same rows, each with only the values at which `keep` is true."""
        return Ragged(self.values[keep], offsets_of(keep)[self.offsets])

    def any(self, flags: np.ndarray) -> np.ndarray:
        """For each row, whether a flag is set at any of its values."""
        rows = np.zeros(len(self), dtype=bool)
        filled = self.lengths > 0
        rows[filled] = np.logical_or.reduceat(flags, self.offsets[:-1][filled])
        return rows

    def decoded(self) -> "Ragged":
        """Rows of UTF-8 bytes as rows of code points."""
        text = self.values.tobytes().decode()
        points = np.frombuffer(text.encode("utf-32-le"), dtype=np.int32)
        return Ragged(points, offsets_of(self.values & 0xC0 != 0x80)[self.offsets])


Weighted = tuple[Ragged, np.ndarray]  # rows, and a whole-number weight for each
