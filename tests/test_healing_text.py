"""The stream of passages that `heal` trains on, and the sizes of a job."""

import json
from collections import Counter
from itertools import islice, takewhile

import numpy as np
import pytest
from support import text
from tokenizers import Regex, Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Split

from tokengraft.model.healing.job import Budget, HealRequest, Options, default_sizes, settings_of
from tokengraft.model.healing.lessons import snippet
from tokengraft.model.healing.text import Cutter, TrainingText
from tokengraft.recipe import parse_sources


def stream(sources, length=100):
    cutter = Cutter(length, length, in_student=0.25, in_either=0.25, template_tokens=None)
    return TrainingText(parse_sources(sources)).passages(lambda _: cutter)


def first_reading(passages):
    return [each.plain for each in takewhile(lambda each: not each.repeat, passages)]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_lines_stay_together_and_none_is_lost(tmp_path, monkeypatch, line_end):
    monkeypatch.setattr("tokengraft.corpus.shards.SHARD_BYTES", 5000)
    monkeypatch.setattr("tokengraft.model.healing.text._SHUFFLED_BYTES", 3000)
    (tmp_path / "a.txt").write_bytes("".join(f"line {n}{line_end}" for n in range(9000)).encode())
    passages = [
        [int(line.split()[1]) for line in passage.split("\n")]
        for passage in first_reading(stream(tmp_path / "a.txt"))
    ]
    assert all(run == list(range(run[0], run[-1] + 1)) for run in passages)
    assert sorted(number for run in passages for number in run) == list(range(9000))
    assert len(passages) < 400 and passages != sorted(passages)


def test_a_record_is_one_document(tmp_path):
    documents = [f"Title {n}\n\nIts body, {n}." for n in range(50)]
    path = text.write(tmp_path / "a.jsonl", [json.dumps({"text": each}) for each in documents])
    assert sorted(first_reading(stream(path))) == sorted(documents)


def test_sources_come_in_their_shares_and_a_small_one_starts_over(tmp_path):
    small = text.write(tmp_path / "small.txt", text.lines(text.GREEK, 20))
    large = text.write(tmp_path / "large.txt", text.lines(text.LATIN, 5000))
    sizes, repeats = Counter(), Counter()
    for each in islice(stream([{"files": str(small), "share": 0.3}, str(large)]), 400):
        is_greek = not each.plain.isascii()
        sizes[is_greek] += len(each.plain.encode())
        repeats[is_greek] = each.repeat
    assert sizes[True] / sizes.total() == pytest.approx(0.3, abs=0.01)
    assert repeats[True] > 3 and not repeats[False]


def test_only_the_start_of_a_large_text_is_read_for_the_first_passages(tmp_path, monkeypatch):
    monkeypatch.setattr("tokengraft.model.healing.text._SHUFFLED_BYTES", 10_000)
    (tmp_path / "a.txt").write_bytes(b"a sound line\n" * 500_000 + b"\xff damaged\n")
    assert len(list(islice(stream(tmp_path / "a.txt"), 1000))) == 1000


@pytest.mark.parametrize("tokens", [600, 100_000, 30_000_000, 10**10])
def test_a_budget_in_tokens_gives_one_batch_on_any_device(tokens):
    request = HealRequest([], Budget(tokens), Options(), "")
    small, large = (
        default_sizes(request, n, "causal", cpu) for n, cpu in ((1e8, True), (3e10, False))
    )
    assert (small.batch_tokens, small.length) == (large.batch_tokens, large.length)
    assert small.length <= small.batch_tokens <= max(tokens / 1000, 256)


def test_a_job_is_named_by_what_is_not_at_its_default():
    assert settings_of(Budget(minutes=5), Options()) == {"minutes": 5.0}
    spelled = [settings_of(Budget(minutes=n), Options(learning_rate=n)) for n in (2, 2.0)]
    assert json.dumps(spelled[0]) == json.dumps(spelled[1])


@pytest.mark.parametrize("space", [" ", ""])
@pytest.mark.parametrize("word", [0, 14, 29])
def test_a_snippet_holds_its_token_and_has_nearly_the_size(word, space):
    """Each word is two tokens, and one of them is new."""
    words = [f"{number:02}x" for number in range(30)]
    vocabulary = {"x": 0, **{each[:2]: number + 1 for number, each in enumerate(words)}}
    tokenizer = Tokenizer(WordLevel(vocabulary))
    tokenizer.pre_tokenizer = Split(Regex(r"\d\d|x"), "removed", invert=True)
    is_new = np.arange(len(vocabulary)) == word + 1
    line = space.join(words)
    found = snippet(line, tokenizer.encode(line), is_new, 7, 0.5)
    assert words[word][:2] in found
    assert 6 <= len(tokenizer.encode(found)) <= 7
    assert not space or set(found.split()) <= set(words)
