"""WordPiece: a word is split by taking the longest piece that fits, from its start."""

import numpy as np

from tokengraft.vocab.vocabulary import Vocabulary, zipf


class WordPiece(Vocabulary):
    kind = "WordPiece"
    takes_longest_match = True

    def loss_costs(self) -> np.ndarray:
        return zipf(np.arange(len(self)))

    def indispensable(self) -> list[int]:
        """Pieces that single characters cannot spell: their text would turn unknown."""
        texts = [] if self.spells_in_bytes else [(text or b"").decode() for text in self.texts]
        inner = {text for text in texts if len(text) == 1}
        first = {text for text in texts if len(text) == 2 and text[0] == " "}
        return [
            index
            for index, text in enumerate(texts)
            if not (inner.issuperset(text) or (text[:2] in first and inner.issuperset(text[2:])))
        ]
