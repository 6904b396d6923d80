"""A language's own BPE, trained from nothing behind a host's normalizer and pre-tokenizer."""

from collections.abc import Callable, Iterable, Sequence

from tokengraft.donor.learner import Weighted, learn_merges, segmented_words
from tokengraft.guard import Guard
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
) -> list[tuple[bytes, int]]:
    """The merged tokens, with their counts, of a BPE that starts from whole characters."""
    alphabet = [c for c in dict.fromkeys([" ", *characters]) if fits(c.encode())]
    blank = Vocabulary.build("BPE", {"model": {}}, alphabet)
    words = segmented_words(blank, pre_tokens, fits)
    return list(
        learn_merges(blank, words, count, lambda _, __, text: fits(text) and owns(text), advance)
    )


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
    return add(lettered, (text for text, _ in learned))
