"""Unigram: a text is split along the path of pieces with the best total score."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tokengraft.arrays import Ragged
from tokengraft.vocab.lattice import ABSENT, Lattice, path_scores
from tokengraft.vocab.vocabulary import Vocabulary

_SPREAD = 0.2
_MARGIN = 0.02  # well above what a runtime's 32-bit sums can lose


class Unigram(Vocabulary):
    kind = "Unigram"

    @property
    def unknown_id(self) -> int | None:
        return self.pipeline.options.get("unk_id")

    def listing(self) -> Any:
        scored = zip(self.tokens, self.scores.tolist(), strict=True)
        return [(token, score) for token, score in scored if token is not None]

    def loss_costs(self) -> np.ndarray:
        costs: np.ndarray = np.exp(self.scores)
        return costs

    def indispensable(self) -> list[int]:
        """The piece with the lowest score, from which the engine derives the unknown token's score,
        and the pieces that hold a character with no piece of its own.
        """
        texts = [] if self.spells_in_bytes else [(text or b"").decode() for text in self.texts]
        characters = {text for text in texts if len(text) == 1}
        alone = [index for index, text in enumerate(texts) if not characters.issuperset(text)]
        return [int(np.argmin(self.scores)), *alone]

    def fitted_scores(self, texts: Sequence[bytes], wished: Sequence[float | None]) -> np.ndarray:
        """Each new piece must outscore every other way to spell its text. It must also stay low
        enough that no path through it outscores a token that is live now.
        """
        size = len(self)
        floor, usual = self.score_range()
        lattice = self.lattice(texts)
        new_texts = Ragged.of_bytes(texts)
        scores = np.concatenate([self.scores, np.full(len(texts), ABSENT)])
        live, live_texts = self._live_tokens(lattice, scores)
        new = scores[size:]
        new[:] = [max(floor, usual if score is None else score) for score in wished]
        # Equal scores would make paths tie, and runtimes break ties differently.
        new += np.random.default_rng(0).uniform(0, _SPREAD, len(new))
        ceilings = np.zeros(len(texts))
        while True:
            rivals = path_scores(lattice.split(new_texts, scores, whole=False), scores)
            losing = (new > ABSENT) & (new < rivals + _MARGIN / 2)
            new[losing] = rivals[losing] + _MARGIN
            new[(new > ceilings) | (new < floor)] = ABSENT
            paths = lattice.split(live_texts, scores, whole=False)
            excess = path_scores(paths, scores) - scores[live] + _MARGIN
            beaten = np.flatnonzero((excess > _MARGIN / 2) & paths.any(paths.values >= size))
            if not len(beaten) and not losing.any():
                return np.where(new > ABSENT, np.maximum(new.astype(np.float32), floor), ABSENT)
            for path, surplus in zip(
                paths.take(beaten).rows(), excess[beaten].tolist(), strict=True
            ):
                culprits = np.array([piece - size for piece in path if piece >= size])
                ceilings[culprits] = np.minimum(
                    ceilings[culprits], new[culprits] - surplus / len(culprits)
                )
            np.minimum(new, ceilings, out=new)

    def _live_tokens(self, lattice: Lattice, scores: np.ndarray) -> tuple[np.ndarray, Ragged]:
        """The tokens that win their own text now, and that a new piece stands in."""
        texts = Ragged.of_bytes([text or b"" for text in self.texts])
        rivals = path_scores(lattice.split(texts, scores, whole=False), scores)
        # With every new piece outscoring all, a path takes one wherever it can.
        eager = np.where(np.arange(len(scores)) < len(self), scores, 1e6)
        paths = lattice.split(texts, eager, whole=False)
        at_risk = (self.scores >= rivals) & paths.any(paths.values >= len(self))
        at_risk[list(self.reserved)] = False
        live = np.flatnonzero(at_risk)
        return live, texts.take(live)
