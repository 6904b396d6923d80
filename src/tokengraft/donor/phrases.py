"""Running text as sequences of tokens, for learning tokens that span words."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tokengraft.bpe import BpeEncoder
from tokengraft.corpus.chunking import cut_chunks
from tokengraft.donor.learner import MergeableRuns, Weighted
from tokengraft.pretokenize import PreTokenizer
from tokengraft.ragged import Ragged, offsets_of
from tokengraft.token_rule import TokenRule
from tokengraft.vocabulary import Vocabulary
from tokengraft.word_counts import arrow_rows, ragged_rows

Sample = tuple[Sequence[bytes], int]  # lines, and the weight of each
_BLOCK_BYTES = 16 << 20
_BARRIER = -1


def segmented_lines(
    vocabulary: Vocabulary, pre_tokenizer: PreTokenizer, samples: Sequence[Sample], rule: TokenRule
) -> Weighted:
    encoder, runs = BpeEncoder(vocabulary), MergeableRuns(vocabulary, rule.fits_phrase)
    batches = []
    for lines, weight in samples:
        ends = np.cumsum([len(line) for line in lines]) // _BLOCK_BYTES
        edges = np.flatnonzero(np.diff(ends, prepend=-1, append=-2)).tolist()
        for start, end in pairwise(edges):
            tokens = _encoded(b"\n".join(lines[start:end]), encoder, pre_tokenizer)
            batches.append(runs(Ragged(tokens, np.array([0, len(tokens)])), np.array([weight])))
    return Ragged.concatenate([b[0] for b in batches]), np.concatenate([b[1] for b in batches])


def _encoded(block: bytes, encoder: BpeEncoder, pre_tokenizer: PreTokenizer) -> np.ndarray:
    """A block's tokens, with a barrier before each pre-token that no space leads."""
    chunks = arrow_rows(cut_chunks(block)).dictionary_encode()
    distinct = ragged_rows(chunks.dictionary)
    texts, origins = pre_tokenizer.split_chunks(distinct)
    order = np.argsort(origins, kind="stable")
    pieces, origins = encoder.encode(texts.take(order)), origins[order]
    spaced = distinct.values[distinct.offsets[origins]] == ord(" ")
    barred = ~spaced | (np.diff(origins, prepend=-1) == 0)
    values = np.insert(pieces.values, pieces.offsets[:-1][barred], _BARRIER)
    lengths = np.bincount(origins, pieces.lengths + barred, len(distinct)).astype(np.int64)
    return Ragged(values, offsets_of(lengths)).take(chunks.indices.to_numpy()).values
