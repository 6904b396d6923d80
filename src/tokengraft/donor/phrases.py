"""Running text as sequences of tokens, for learning tokens that span words."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from tokengraft.arrays import Ragged, Tally, Weighted, offsets_of
from tokengraft.donor.learner import MergeableRuns
from tokengraft.unicode.token_rule import TokenRule
from tokengraft.vocab import Pipeline, PreTokenizer, Vocabulary
from tokengraft.words.chunking import cut_chunks

LineSample = tuple[Sequence[bytes], int]  # lines, and the weight of each
_BLOCK_BYTES = 16 << 20
_BARRIER = -1


def segmented_lines(
    vocabulary: Vocabulary,
    pipeline: Pipeline,
    samples: Sequence[LineSample],
    rule: TokenRule,
) -> Weighted:
    encode, runs = vocabulary.segmenter(), MergeableRuns(vocabulary, rule.fits_phrase)
    batches, pre_tokenizer = [], PreTokenizer(pipeline)
    for lines, weight in samples:
        ends = np.cumsum([len(line) for line in lines]) // _BLOCK_BYTES
        edges = np.flatnonzero(np.diff(ends, prepend=-1, append=-2)).tolist()
        for start, end in pairwise(edges):
            tokens = _encoded(b"\n".join(lines[start:end]), encode, pre_tokenizer)
            batches.append(runs(Ragged(tokens, np.array([0, len(tokens)])), np.array([weight])))
    return Ragged.concatenate([b[0] for b in batches]), np.concatenate([b[1] for b in batches])


def _encoded(
    block: bytes, encode: Callable[[Ragged], Ragged], pre_tokenizer: PreTokenizer
) -> np.ndarray:
    """A block's tokens, with a barrier before each pre-token that no space leads."""
    tally = Tally()
    numbers = tally.add(cut_chunks(block))
    distinct = tally.result()[0]
    texts, origins = pre_tokenizer.split_chunks(distinct)
    order = np.argsort(origins, kind="stable")
    pieces, origins = encode(texts.take(order)), origins[order]
    spaced = distinct.values[distinct.offsets[origins]] == ord(" ")
    barred = ~spaced | (np.diff(origins, prepend=-1) == 0)
    values = np.insert(pieces.values, pieces.offsets[:-1][barred], _BARRIER)
    lengths = np.bincount(origins, pieces.lengths + barred, len(distinct)).astype(np.int64)
    return Ragged(values, offsets_of(lengths)).take(numbers).values
