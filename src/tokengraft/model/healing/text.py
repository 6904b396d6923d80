"""The text that `heal` trains on, as batches of ids."""

import random
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from tokengraft.corpus.mixture import mixture_shares
from tokengraft.corpus.reading import sample_lines
from tokengraft.corpus.sources import data_files
from tokengraft.errors import InputError
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.recipe import Source

_SAMPLE_BYTES = 64_000_000


def check_corpus(corpus: Sequence[Source]) -> None:
    if not corpus or not all(source.is_running_text for source in corpus):
        raise InputError(
            "`heal` trains on running text. Name files or a dataset, not word lists or counts."
        )


def training_lines(corpus: Sequence[Source]) -> list[str]:
    """A seeded sample of the sources' lines, mixed by their shares or sizes, and shuffled."""
    sizes = [
        len(s.text) if s.text else s.limit or sum(f.size for f in data_files(s)) for s in corpus
    ]
    samples = [sample_lines(source, _SAMPLE_BYTES // len(corpus)) for source in corpus]
    held = [sum(map(len, sample)) for sample in samples]
    if not all(held):
        raise InputError(f"{corpus[held.index(0)].label} holds no text. Name a source with some.")
    draw, lines = random.Random(0), []
    for sample, size, share in zip(samples, held, mixture_shares(corpus, sizes), strict=True):
        draw.shuffle(sample)
        wanted = round(len(sample) * share * sum(held) / size)
        lines += [sample[index % len(sample)].decode().strip() for index in range(wanted)]
    draw.shuffle(lines)
    return lines


def training_batches(
    lines: Sequence[str], tokenizer: LoadedTokenizer, lead: int, shape: tuple[int, int]
) -> Iterator[np.ndarray]:
    """Rows that each start a document, filled with lines and their leading tokens, without end."""
    rows, length = shape
    stream: list[int] = []
    for start in count(0, 64):
        for ids in tokenizer.engine.encode([lines[(start + n) % len(lines)] for n in range(64)]):
            stream += [*ids, lead]
        whole = len(stream) // (rows * length) * rows * length
        for batch in np.array(stream[:whole], dtype=np.int64).reshape(-1, rows, length):
            yield np.insert(batch, 0, lead, axis=1)
        del stream[:whole]
