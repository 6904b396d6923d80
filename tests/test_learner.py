import json
from collections import Counter
from itertools import islice, pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support import text
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tokengraft.arrays.ragged import Ragged
from tokengraft.donor.pair_counts import PairCounts


def compiled_merges(counts, refused=lambda left, right: False):
    names = sorted({character for word in counts for character in word})
    words = Ragged.of_ids([[names.index(character) for character in word] for word in counts])
    pairs = PairCounts(words, np.array(list(counts.values())), len(names) + len(words.values))
    for left, right, count in pairs:
        if not refused(names[left], names[right]):
            pairs.merge(len(names))
            names.append(names[left] + names[right])
            yield names[left], names[right], count


def naive_merges(counts, refused=lambda left, right: False):
    names = sorted({character for word in counts for character in word})
    words = [([names.index(character) for character in word], n) for word, n in counts.items()]
    while True:
        tally = Counter()
        for word, weight in words:
            for left, right in pairwise(word):
                if not refused(names[left], names[right]):
                    tally[left, right] += weight
        if not tally:
            return
        best = min(tally, key=lambda pair: (-tally[pair], pair))
        for word, _ in words:
            for at in range(len(word)):
                if tuple(word[at : at + 2]) == best:
                    word[at : at + 2] = [len(names)]
        names.append(names[best[0]] + names[best[1]])
        yield names[best[0]], names[best[1]], tally[best]


def test_the_example_of_sennrich_et_al():
    merges = compiled_merges({"low": 5, "lower": 2, "newest": 6, "widest": 3})
    expected = [("e", "s", 9), ("es", "t", 9), ("l", "o", 7), ("lo", "w", 7)]
    assert list(islice(merges, 4)) == expected


def test_a_run_merges_from_the_left():
    merges = [merge[:2] for merge in compiled_merges({"aaabdaaabac": 1})]
    assert merges[:3] == [("a", "a"), ("a", "b"), ("aa", "ab")]


@settings(max_examples=300)
@given(
    st.dictionaries(st.text("abc", max_size=12), st.integers(1, 5), min_size=1), st.integers(2, 13)
)
def test_agrees_with_a_naive_learner(counts, longest):
    def refused(left, right):
        return len(left + right) > longest

    assert list(compiled_merges(counts, refused)) == list(naive_merges(counts, refused))


def test_agrees_with_the_trainer_of_tokenizers():
    lines = text.lines(text.LATIN, 300)
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=250, show_progress=False))
    theirs = json.loads(tokenizer.to_str())["model"]["merges"]
    ours = compiled_merges(Counter(word for line in lines for word in line.split()))
    assert [[left, right] for left, right, _ in islice(ours, len(theirs))] == theirs
