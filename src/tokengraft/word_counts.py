"""Distinct chunks of text with their weights: all that a donor needs of a corpus.

A chunk is a run of text without whitespace, led by a space if one came before it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokengraft.ragged import Ragged
from tokengraft.scripts import CODE_POINTS


def arrow_rows(rows: Ragged) -> pa.Array:
    """Rows of bytes as an Arrow array over the same memory."""
    buffers = [None, pa.py_buffer(rows.offsets), pa.py_buffer(rows.values)]
    return pa.Array.from_buffers(pa.large_binary(), len(rows), buffers)


def ragged_rows(array: pa.Array) -> Ragged:
    """The reverse of `arrow_rows`, for any array of strings or bytes without nulls."""
    if not len(array):
        return Ragged.of_bytes([])
    array = array.cast(pa.large_binary())
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, dtype=np.int64)[array.offset :][: len(array) + 1]
    values = np.frombuffer(data or b"", dtype=np.uint8)[offsets[0] : offsets[-1]]
    return Ragged(values, offsets - offsets[0])


def sum_by_row(rows: pa.Array, weights: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """The distinct rows in order of first appearance, with their total weights."""
    encoded = rows.dictionary_encode()
    totals = np.zeros(len(encoded.dictionary), dtype=np.int64)
    np.add.at(totals, encoded.indices.to_numpy(), weights)
    return encoded.dictionary, totals


@dataclass(frozen=True, eq=False)
class WordCounts:
    chunks: pa.Array  # of large strings
    weights: np.ndarray  # whole numbers, so that sums are the same in any order

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> "WordCounts":
        weights = np.array(list(counts.values()), dtype=np.int64)
        return cls(pa.array(list(counts), pa.large_string()), weights)

    @classmethod
    def added(cls, parts: Sequence["WordCounts"]) -> "WordCounts":
        if len(parts) == 1:
            return parts[0]
        chunks = pa.concat_arrays([part.chunks for part in parts])
        return cls(*sum_by_row(chunks, np.concatenate([part.weights for part in parts])))

    def __len__(self) -> int:
        return len(self.chunks)

    @property
    def total(self) -> int:
        return int(self.weights.sum())

    def where(self, keep: np.ndarray) -> "WordCounts":
        return WordCounts(self.chunks.filter(pa.array(keep)), self.weights[keep])

    def prefixed(self, lead: str) -> "WordCounts":
        """The chunks that no space leads, each after `lead`."""
        bare = self.where(~pc.starts_with(self.chunks, " ").to_numpy(zero_copy_only=False))
        return WordCounts(pc.utf8_replace_slice(bare.chunks, 0, 0, lead), bare.weights)

    def head(self, size: int) -> "WordCounts":
        """The heaviest chunks, up to `size` bytes of them. Of equals, the earlier stays."""
        lengths = ragged_rows(self.chunks).lengths
        if lengths.sum() <= size:
            return self
        order = np.argsort(-self.weights, kind="stable")
        keep = np.zeros(len(self), dtype=bool)
        keep[order[np.cumsum(lengths[order]) <= size]] = True
        return self.where(keep)

    def batches(self, size: int) -> Iterator[tuple[Ragged, np.ndarray]]:
        """Chunks and their weights, about `size` bytes at a time."""
        offsets = ragged_rows(self.chunks).offsets
        edges = np.searchsorted(offsets, np.arange(0, offsets[-1], size)).tolist()
        for start, end in pairwise([*edges, len(self)]):
            if end > start:
                yield ragged_rows(self.chunks[start:end]), self.weights[start:end]

    def holding(self, text: bytes, most: int) -> list[str]:
        """Up to `most` chunks in which these bytes occur."""
        found = pc.match_substring(self.chunks.cast(pa.large_binary()), text)
        chunks: list[str] = self.chunks.filter(found)[:most].to_pylist()
        return chunks

    def heaviest(self, most: int) -> list[str]:
        order = np.argsort(-self.weights, kind="stable")[:most]
        chunks: list[str] = self.chunks.take(pa.array(order)).to_pylist()
        return chunks


def character_weights(batches: Iterable[tuple[Ragged, np.ndarray]]) -> dict[str, float]:
    """The weight of each character in batches of weighted texts, heaviest first."""
    totals = np.zeros(CODE_POINTS)
    for texts, weights in batches:
        points = texts.decoded()
        sums = np.bincount(points.values, np.repeat(weights, points.lengths))
        totals[: len(sums)] += sums
    used = np.flatnonzero(totals)
    used = used[np.argsort(-totals[used], kind="stable")]
    return dict(zip(map(chr, used.tolist()), totals[used].tolist(), strict=True))
