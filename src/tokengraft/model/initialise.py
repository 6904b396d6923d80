"""A new token's first row, from the rows of its pieces in the host."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tokengraft.arrays import Ragged, spans

ReadRows = Callable[[np.ndarray], np.ndarray]
_BATCH_VALUES = 1 << 23
_CENTRE_ROWS = 2048


@dataclass(frozen=True)
class Blend:
    """A weighted mean of the pieces, drawn toward the mean of all rows."""

    by_length: bool = False
    decay: float = 1.0  # each piece weighs this much of the one before it
    distance: float = 1.0  # the share of its distance from the mean row that a new row keeps


# A piece such as one letter is far likelier than any word that it spells. Thousands of words with
# letters' output rows would take all the probability, so those rows start nearer the centre, and
# lean on the first piece, which is what the host would predict. docs/results.md has the figures.
_PREDICTING = Blend(by_length=True, decay=0.8, distance=0.75)
_READING = Blend(by_length=True, decay=1.3)  # what follows a word depends most on its end
METHODS = {
    "mean": (Blend(), Blend()),
    "weighted": (_READING, _PREDICTING),
}


def blend_for(method: str, predicts: bool) -> Blend:
    """`predicts` is true for a head, and for an embedding that is tied to the head."""
    return METHODS[method][predicts]


def new_rows(
    read: ReadRows, width: int, pieces: Ragged, lengths: np.ndarray, blend: Blend
) -> Iterator[tuple[slice, np.ndarray]]:
    """Rows for batches of the new tokens. `lengths` has the size of each host token's text."""
    sample = np.unique(np.linspace(0, len(lengths) - 1, _CENTRE_ROWS).astype(int))
    centre = read(sample).mean(axis=0)
    step = max(_BATCH_VALUES // (width * int(pieces.lengths.mean() + 1)), 1)
    for start in range(0, len(pieces), step):
        rows = np.arange(start, min(start + step, len(pieces)))
        batch = pieces.take(rows)
        positions = spans(np.zeros(len(batch), dtype=np.int64), batch.lengths)
        weights = blend.decay**positions * (lengths[batch.values] if blend.by_length else 1)
        needed, where = np.unique(batch.values, return_inverse=True)
        table = read(needed)
        owners = np.repeat(np.arange(len(batch)), batch.lengths)
        shares = (weights / np.bincount(owners, weights)[owners]).astype(np.float32)
        means = np.zeros((len(batch), width), dtype=np.float32)
        for position in range(int(batch.lengths.max())):
            at = positions == position
            means[owners[at]] += shares[at, None] * table[where[at]]
        means[batch.lengths == 0] = centre  # the host could not spell it at all
        if blend.distance != 1:
            means = centre + np.float32(blend.distance) * (means - centre)
        yield slice(start, start + len(rows)), means
