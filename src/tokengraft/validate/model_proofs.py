"""Proofs that the model never makes a token, whatever text reaches it."""

from collections.abc import Sequence
from functools import cached_property, singledispatch

import numpy as np

from tokengraft.arrays import Ragged
from tokengraft.unicode.scripts import is_fragment
from tokengraft.validate.deaths import Death, Reason
from tokengraft.vocab import (
    Bpe,
    BpeEncoder,
    Unigram,
    Vocabulary,
    WordPiece,
    missing_unit,
    path_scores,
)


def piece_text(vocabulary: Vocabulary, piece: int) -> str:
    if piece >= 0:
        return vocabulary.display(piece)
    unit = missing_unit(piece)
    return f"<no token for {'byte ' if vocabulary.alphabet.byte_level else 'U+'}{unit:02X}>"


def piece_name(vocabulary: Vocabulary, piece: int) -> str:
    return f'"{piece_text(vocabulary, piece)}"'


class MergeProofs:
    """The merges that fire inside a finished token are those that fire on its text alone."""

    def __init__(self, vocabulary: Bpe) -> None:
        self._graph, self._vocabulary = vocabulary.graph, vocabulary

    @cached_property
    def _encoder(self) -> BpeEncoder:
        return self._vocabulary.encoder()

    @cached_property
    def _makers(self) -> dict[int, list[tuple[int, int, int]]]:
        """The (rank, left, right) of the merges that list each unbuilt token as their result."""
        makers: dict[int, list[tuple[int, int, int]]] = {}
        merges = self._vocabulary.merges
        for rank in np.flatnonzero(~self._graph.built[merges[:, 2]]).tolist():
            left, right, result = merges[rank].tolist()
            makers.setdefault(result, []).append((rank, left, right))
        return makers

    @cached_property
    def _from_fallback(self) -> set[int]:
        """Byte and unknown tokens arise from other text than their own, and can be merged."""
        vocabulary, users = self._vocabulary, dict[int | None, list[int]]()
        for result, makers in self._makers.items():
            for part in {part for _, *parts in makers for part in parts}:
                users.setdefault(part, []).append(result)
        found, pending = set[int](), [vocabulary.unknown_id]
        if not vocabulary.alphabet.byte_level:
            pending += vocabulary.byte_ids
        while pending:
            results = users.pop(pending.pop(), [])
            found.update(results)
            pending += results
        return found

    def death(self, token: int) -> Death | None:
        if self._graph.built[token] or token in self._from_fallback:
            return None
        vocabulary, built = self._vocabulary, self._graph.built
        text = vocabulary.texts[token] or b""
        pieces = self._encoder.encode(Ragged.of_bytes([text])).values.tolist()
        ending = " + ".join(piece_name(vocabulary, piece) for piece in pieces[:12])
        makers = self._makers.get(token, [])
        if not makers:
            return Death(Reason.NO_MERGE, f"no merge makes it; its text gives {ending}")
        sound = [maker for maker in makers if built[maker[1]] and built[maker[2]]]
        if not sound:
            part = next(part for part in makers[0][1:] if not built[part])
            return Death(Reason.DEAD_PART, f"its merge needs {piece_name(vocabulary, part)}", part)
        rank, left, _ = sound[0]
        head = vocabulary.texts[left] or b""
        if self._has_seam(pieces, len(head)):
            return Death(Reason.EARLIER_MERGE, f"other merges take its characters, giving {ending}")
        seam = len(self._encoder.symbols(Ragged.of_bytes([head])).values)
        thief = self._encoder.joining_rank(text, seam)
        return Death(
            Reason.EARLIER_MERGE,
            f"{self._merge_name(thief)} takes its characters before {self._merge_name(rank)} "
            f"can fire; its text gives {ending}",
        )

    def _has_seam(self, pieces: Sequence[int], seam: int) -> bool:
        texts = self._vocabulary.texts
        return seam in np.cumsum([len(texts[p] or b"") for p in pieces if p >= 0])

    def _merge_name(self, rank: int) -> str:
        left, right, _ = self._vocabulary.merges[rank].tolist()
        names = (piece_name(self._vocabulary, part) for part in (left, right))
        return f"merge {rank} ({' + '.join(names)})"


@singledispatch
def model_deaths(vocabulary: Vocabulary, tokens: list[int]) -> dict[int, Death]:
    """Those of the tokens that the model is proved never to make."""
    raise NotImplementedError(vocabulary.kind)


@model_deaths.register
def _unmerged(vocabulary: Bpe, tokens: list[int]) -> dict[int, Death]:
    if vocabulary.looks_up_words:
        # Look-up can reach any token but a fragment, since a pre-token is whole characters.
        tokens = [token for token in tokens if is_fragment(vocabulary.texts[token] or b"")]
    proofs = MergeProofs(vocabulary)
    return {token: death for token in tokens if (death := proofs.death(token))}


@model_deaths.register
def _outscored(vocabulary: Unigram, tokens: list[int]) -> dict[int, Death]:
    """Unigram pieces that another path over the same text beats, and so beats in any text."""
    texts = Ragged.of_bytes([vocabulary.texts[token] or b"" for token in tokens])
    paths = vocabulary.lattice().split(texts, vocabulary.scores, whole=False)
    rivals = path_scores(paths, vocabulary.scores).tolist()
    return {
        token: Death(
            Reason.OUTSCORED,
            f"{' + '.join(piece_name(vocabulary, piece) for piece in path)} scores {rival:.3f}, "
            f"above its {vocabulary.scores[token]:.3f}",
        )
        for token, path, rival in zip(tokens, paths.rows(), rivals, strict=True)
        if path and rival > vocabulary.scores[token] + 1e-9
    }


@model_deaths.register
def _too_long(vocabulary: WordPiece, tokens: list[int]) -> dict[int, Death]:
    """WordPiece turns a word past its limit into the unknown token."""
    limit = vocabulary.longest_word
    death = Death(Reason.TOO_LONG, f"words of more than {limit} characters become unknown")
    texts = {token: (vocabulary.texts[token] or b"").decode() for token in tokens}
    return {
        t: death for t, text in texts.items() if len(text) + (-1 if text[:1] == " " else 1) > limit
    }
