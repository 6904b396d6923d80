"""A language's own BPE, trained from nothing behind a host's normalizer and pre-tokenizer."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tokengraft.arrays import Weighted
from tokengraft.donor.learner import learn_merges, segmented_words
from tokengraft.progress import Advance, ignore_progress
from tokengraft.rechain import Candidate, rechain
from tokengraft.vocab import Bpe, Guard, Pipeline, Vocabulary


def own_tokens(
    characters: Iterable[str],
    pre_tokens: Sequence[Weighted],
    count: int,
    fits: Callable[[bytes], bool],
    owns: Callable[[bytes], bool],
    advance: Advance = ignore_progress,
) -> list[Candidate]:
    """The merged tokens, with their counts as gains, of a BPE that starts from whole characters."""
    alphabet = [c for c in dict.fromkeys([" ", *characters]) if fits(c.encode())]
    blank = Bpe.build(Pipeline({}), alphabet)
    words = segmented_words(blank, pre_tokens, fits)
    joins = learn_merges(blank, words, count, lambda _, __, t: fits(t) and owns(t), advance)
    return [join.entry for join in joins]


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
    pieces = trial.segmenter()(texts)
    final = np.bincount(
        np.maximum(pieces.values, 0), np.repeat(weights, pieces.lengths), len(trial)
    )
    uses = trial.graph.firings(final)[len(host) :]
    least = np.sort(uses)[-slots]
    idle = {text for text, n in zip(trial.texts[len(host) :], uses, strict=True) if n < least}
    return sorted(candidates, key=lambda candidate: candidate.text in idle)
