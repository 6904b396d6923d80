"""A language's own BPE, trained from nothing behind a host's normalizer and pre-tokenizer."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tokengraft.bpe import BpeEncoder
from tokengraft.donor.learner import Learned, Weighted, learn_merges, segmented_words
from tokengraft.guard import Guard
from tokengraft.merge_graph import MergeGraph
from tokengraft.progress import Advance, ignore_progress
from tokengraft.rechain import Candidate, rechain
from tokengraft.vocabulary import Vocabulary


def own_tokens(
    characters: Iterable[str],
    pre_tokens: Sequence[Weighted],
    count: int,
    fits: Callable[[bytes], bool],
    owns: Callable[[bytes], bool],
    advance: Advance = ignore_progress,
) -> list[Learned]:
    """The merged tokens, with their counts, of a BPE that starts from whole characters."""
    alphabet = [c for c in dict.fromkeys([" ", *characters]) if fits(c.encode())]
    blank = Vocabulary.build("BPE", {"model": {}}, alphabet)
    words = segmented_words(blank, pre_tokens, fits)
    return list(
        learn_merges(blank, words, count, lambda _, __, text: fits(text) and owns(text), advance)
    )


def by_use_in_host(
    host: Vocabulary,
    candidates: Sequence[Candidate],
    words: Weighted,
    slots: int,
    owns: Callable[[bytes], bool],
    guard: Guard,
) -> list[Candidate]:
    """Put last the tokens that would seldom fire in this host.

    The host's merges run first and cut words otherwise than the donor does, so many of its endings
    and inner steps never come up. A trial graft of all the tokens shows which.
    """
    trial = rechain(host, candidates, 4 * len(candidates), owns, guard).vocabulary
    if len(trial) - len(host) <= slots:
        return list(candidates)
    texts, weights = words
    pieces = BpeEncoder(trial).encode(texts)
    final = np.bincount(
        np.maximum(pieces.values, 0), np.repeat(weights, pieces.lengths), len(trial)
    )
    uses = MergeGraph(trial).firings(final)[len(host) :]
    least = np.sort(uses)[-slots]
    idle = {text for text, n in zip(trial.texts[len(host) :], uses, strict=True) if n < least}
    return sorted(candidates, key=lambda candidate: candidate.text in idle)


def grow(
    blank: Vocabulary,
    characters: Sequence[str],
    pre_tokens: Sequence[Weighted],
    size: int,
    fits: Callable[[bytes], bool],
    advance: Advance = ignore_progress,
) -> Vocabulary:
    """A vocabulary of special and byte tokens, with characters and then merges up to `size`."""

    def add(vocabulary: Vocabulary, texts: Iterable[bytes]) -> Vocabulary:
        candidates = [Candidate(text) for text in texts]
        room = size - len(vocabulary)
        return rechain(vocabulary, candidates, room, lambda _: True, Guard(vocabulary)).vocabulary

    lettered = add(blank, (character.encode() for character in characters))
    words = segmented_words(lettered, pre_tokens, fits)
    room = size - len(lettered)
    learned = learn_merges(lettered, words, room, lambda _, __, text: fits(text), advance)
    return add(lettered, (token.text for token in learned))
