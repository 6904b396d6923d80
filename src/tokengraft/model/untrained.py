"""Rows that training seems never to have touched."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from tokengraft.errors import InputError
from tokengraft.formats.checkpoint import open_checkpoint
from tokengraft.formats.loading import TOKENIZER, LoadedTokenizer, load_tokenizer
from tokengraft.model.initialise import ReadRows
from tokengraft.model.token_tensors import own_heads, token_tensors
from tokengraft.unicode.alphabet import BYTE_CHARACTERS, FALLBACK_TOKENS
from tokengraft.vocab import Vocabulary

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


_CONTROL_BYTES = (*range(1, 7), *range(0x0E, 0x1B), 0xC0, 0xC1, *range(0xF5, 0x100))


def untrained_tokens(model: str | Path, tokenizer: LoadedTokenizer) -> list[int]:
    """The ordinary tokens whose rows look as if no text ever held them."""
    checkpoint, vocabulary = open_checkpoint(model), tokenizer.vocabulary
    has_own = (checkpoint.folder / TOKENIZER).is_file()
    if (
        has_own
        and load_tokenizer(checkpoint.folder).vocabulary.fingerprint != vocabulary.fingerprint
    ):
        raise InputError(f"{model} has another tokenizer than {tokenizer.name}. Name its own.")
    tensors = [tensor for tensor in token_tensors(checkpoint, vocabulary) if tensor.width > 1]
    size = min(len(vocabulary), *(tensor.rows for tensor in tensors))
    embedding, head = tensors[0], (own_heads(tensors) or tensors[:1])[-1]
    flags = shrunken_rows(partial(embedding.read_rows, checkpoint.folder), size, embedding.width)
    unused = np.array([token for token in _never_in_text(vocabulary) if token < size], dtype=int)
    flags |= rows_like_unused(partial(head.read_rows, checkpoint.folder), size, head.width, unused)
    return [
        t
        for t in np.flatnonzero(flags).tolist()
        if vocabulary.tokens[t] and t not in vocabulary.reserved
    ]


def _never_in_text(vocabulary: Vocabulary) -> list[int]:
    """Tokens of bytes that UTF-8 forbids or text all but never holds, and placeholders."""
    if vocabulary.alphabet.byte_level:
        names = [BYTE_CHARACTERS[byte] for byte in _CONTROL_BYTES]
    else:
        names = [FALLBACK_TOKENS[byte] for byte in _CONTROL_BYTES]
    names += [
        token for token in vocabulary.all_ids if token[1:].startswith(("unused", "|reserved"))
    ]
    return sorted(vocabulary.all_ids[name] for name in names if name in vocabulary.all_ids)
