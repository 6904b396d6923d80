"""Segmentation without merges: the best-scoring path (Unigram) or longest match (WordPiece)."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tokengraft.arrays import EMPTY, Ragged, compiled, in_parallel, new_table, slot_of

UNKNOWN = -1
_BATCH_ROWS = 20_000
ABSENT = -np.inf  # the score of a piece that may not be used
_UNKNOWN_PENALTY = 10.0  # below the lowest score, as in SentencePiece and `tokenizers`


class Lattice:
    """Splits texts into a fixed list of pieces, under scores that may change between calls."""

    def __init__(self, pieces: Sequence[bytes | None], longest_match: bool = False) -> None:
        self.longest_match = longest_match
        spelled = Ragged.of_bytes([piece or b"" for piece in pieces])
        self._children = new_table(len(spelled.values) // 2 + 1)
        self._piece_at = np.full(len(spelled.values) + 1, UNKNOWN, dtype=np.int32)
        self._cuts_characters = any(0x80 <= piece[0] < 0xC0 for piece in pieces if piece)
        _build_trie(spelled.values, spelled.offsets, self._children, self._piece_at)

    def split(self, texts: Ragged, scores: np.ndarray, whole: bool = True) -> Ragged:
        """The pieces of each text. With `whole` off, no piece may cover a text by itself."""
        lowest = scores[scores > ABSENT].min(initial=0.0)
        rules = (scores, lowest - _UNKNOWN_PENALTY, self.longest_match, whole)
        batches = texts.batches(_BATCH_ROWS)
        return Ragged.concatenate(in_parallel(partial(self._split, rules), batches))

    def _split(self, rules: tuple[np.ndarray, float, bool, bool], texts: Ragged) -> Ragged:
        longest = int(texts.lengths.max(initial=0)) + 1
        values = np.empty(len(texts.values), dtype=np.int32)
        offsets = np.zeros_like(texts.offsets)
        scratch = (np.empty(longest), np.empty((longest, 2), dtype=np.int32))
        trie = (self._children, self._piece_at, self._cuts_characters)
        _split_rows((texts.values.copy(), texts.offsets), trie, rules, scratch, (values, offsets))
        return Ragged(values[: offsets[-1]].copy(), offsets)

    def occurring(self, texts: Ragged, count: int) -> np.ndarray:
        """For each of the `count` pieces, whether it stands anywhere in the texts."""
        found = np.zeros(count, dtype=np.bool_)
        _mark_pieces(texts.values.copy(), texts.offsets, self._children, self._piece_at, found)
        return found


def path_scores(paths: Ragged, scores: np.ndarray) -> np.ndarray:
    """The total score of each path; `ABSENT` for one with an unknown piece."""
    each = np.where(paths.values == UNKNOWN, ABSENT, scores[paths.values])
    rows = np.repeat(np.arange(len(paths)), paths.lengths)
    return np.bincount(rows, weights=each, minlength=len(paths))


@compiled
def _build_trie(
    values: np.ndarray, offsets: np.ndarray, children: np.ndarray, piece_at: np.ndarray
) -> None:
    nodes = 1
    for piece in range(len(offsets) - 1):
        node = 0
        for position in range(offsets[piece], offsets[piece + 1]):
            key = node << 8 | values[position]
            slot = slot_of(children, key)
            if children[slot, 0] == EMPTY:
                children[slot, 0] = key
                children[slot, 1] = nodes
                nodes += 1
            node = children[slot, 1]
        if node:
            piece_at[node] = piece


@compiled
def _mark_pieces(
    values: np.ndarray,
    offsets: np.ndarray,
    children: np.ndarray,
    piece_at: np.ndarray,
    found: np.ndarray,
) -> None:
    for row in range(len(offsets) - 1):
        for start in range(offsets[row], offsets[row + 1]):
            node = 0
            for position in range(start, offsets[row + 1]):
                node = children[slot_of(children, node << 8 | values[position]), 1]
                if node == EMPTY:
                    break
                if piece_at[node] != UNKNOWN:
                    found[piece_at[node]] = True


@compiled
def _split_rows(
    texts: tuple[np.ndarray, np.ndarray],
    trie: tuple[np.ndarray, np.ndarray, bool],
    rules: tuple[np.ndarray, float, bool, bool],
    scratch: tuple[np.ndarray, np.ndarray],
    result: tuple[np.ndarray, np.ndarray],
) -> None:
    """Work back from each text's end, so that `step[i]` is the best (piece, end) from byte i."""
    values, offsets = texts
    children, piece_at, cuts_characters = trie
    scores, unknown_score, longest_match, whole = rules
    best, step = scratch
    pieces, piece_offsets = result
    out = 0
    for row in range(len(offsets) - 1):
        base = offsets[row]
        size = offsets[row + 1] - base
        best[size] = 0.0
        for start in range(size - 1, -1, -1):
            if values[base + start] & 0xC0 == 0x80 and not cuts_characters:
                continue
            character_end = start + 1
            while character_end < size and values[base + character_end] & 0xC0 == 0x80:
                character_end += 1
            best[start] = unknown_score + best[character_end]
            step[start, 0] = UNKNOWN
            step[start, 1] = character_end
            node = 0
            for end in range(start + 1, size + 1):
                node = children[slot_of(children, node << 8 | values[base + end - 1]), 1]
                if node == EMPTY:
                    break
                piece = piece_at[node]
                if piece == UNKNOWN or scores[piece] == ABSENT:
                    continue
                if end < size and values[base + end] & 0xC0 == 0x80 and not cuts_characters:
                    continue
                total = scores[piece] + best[end]
                if (whole or end - start < size) and (longest_match or total >= best[start]):
                    best[start] = total
                    step[start, 0] = piece
                    step[start, 1] = end
        position = 0
        while position < size:
            pieces[out] = step[position, 0]
            position = step[position, 1]
            out += 1
        piece_offsets[row + 1] = out
