"""Rows that training seems never to have touched."""

from collections.abc import Iterator

import numpy as np

from tokengraft.embeddings.initialise import ReadRows

_BATCH_VALUES = 1 << 24
_SMALL_NORM = 0.25  # of the median
_CLOSE = 0.2  # of the median distance from the rows known to be unused


def _batches(read: ReadRows, size: int, width: int) -> Iterator[np.ndarray]:
    step = max(_BATCH_VALUES // width, 1)
    return (read(np.arange(start, min(start + step, size))) for start in range(0, size, step))


def shrunken_rows(read: ReadRows, size: int, width: int) -> np.ndarray:
    """Weight decay shrinks an input row that gets no gradient."""
    norms = np.concatenate([np.linalg.norm(rows, axis=1) for rows in _batches(read, size, width)])
    small: np.ndarray = norms < _SMALL_NORM * np.median(norms)
    return small


def rows_like_unused(read: ReadRows, size: int, width: int, unused: np.ndarray) -> np.ndarray:
    """Output rows that are never the target are all pushed the same way, and end up alike."""
    if not len(unused):
        return np.zeros(size, dtype=bool)
    centre = np.median(read(unused[:2000]), axis=0)
    distances = np.concatenate(
        [np.linalg.norm(rows - centre, axis=1) for rows in _batches(read, size, width)]
    )
    close: np.ndarray = distances < _CLOSE * np.median(distances)
    return close
