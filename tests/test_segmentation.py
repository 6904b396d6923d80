"""Our compiled encoders and pre-tokenization, against the real engine."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import hosts, text

from tokengraft.arrays.ragged import Ragged
from tokengraft.formats.implied_pipelines import byte_level_settings
from tokengraft.formats.loading import load_tokenizer
from tokengraft.formats.tokenizer_json import read_vocabulary
from tokengraft.unicode.scripts import (
    resolve_script,
    scripts_of_tokens,
    split_partial,
    token_scripts,
)
from tokengraft.vocab.pipeline import Pipeline
from tokengraft.vocab.pretokenize import PreTokenizer
from tokengraft.vocab.split_patterns import BY_NAME, DEEPSEEK3
from tokengraft.words.chunking import MAX_CHUNK_BYTES, count_chunks, cut_chunks

MIXED = "aAsSt'’-.,«1٣абвГҐїи\u0306\u0301कि्中。😊▁\xa0ﬁ"


@pytest.mark.parametrize("kind", hosts.KINDS)
def test_encoders_agree_with_the_engine(small_host, kind):
    host = load_tokenizer(small_host(kind))
    lines = text.lines(text.LATIN, 60, seed=1) + text.lines(text.GREEK, 60, seed=1)
    split = host.vocabulary.pipeline.pre_tokens
    batches = [Ragged.of_bytes(split(line)) for line in lines]
    ours = [host.vocabulary.segmenter()(batch).values.tolist() for batch in batches]
    known = [(a, b) for a, b in zip(ours, host.engine.encode(lines), strict=True) if min(a) >= 0]
    assert len(known) > 100
    assert all(a == b for a, b in known)


PIPELINES = [
    *(byte_level_settings([p], normalizer="NFC") for p in sorted(set(BY_NAME.values()))),
    byte_level_settings(DEEPSEEK3),
    byte_level_settings(["[а-б]+|Г"]),
    byte_level_settings([r"аб|ва(?=ї)| ?\p{L}{1,4}"]),
    {"normalizer": {"type": "Replace", "pattern": {"String": "аб"}, "content": "-"}},
    {"normalizer": {"type": "NFKC"}, "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"}},
    {"normalizer": {"type": "Lowercase"}, "pre_tokenizer": {"type": "Whitespace"}},
]


# Each pair has one shape. Normalizing leaves the first alone, and composes or reorders the second.
TWINS = [
    (" \u0915\u093c", " \u0928\u093c"),
    (" \u0995\u09c7\u09bf", " \u0995\u09c7\u09be"),
    (" ббббб\u0306а", " бббби\u0306а"),
    (" ббибб\u0306", " ббиби\u0306"),
    (" \u0e01\u0e38\u0e48", " \u0e01\u0e48\u0e38"),
    (" \u1100\u1100", " \u1100\u1161"),
]


@pytest.mark.parametrize("stages", PIPELINES)
@settings(max_examples=40)
@given(st.lists(st.tuples(st.booleans(), st.text(MIXED, min_size=1, max_size=9)), min_size=1))
def test_cutting_by_shape_equals_asking_for_each_chunk(stages, drawn):
    chunks = [" " * spaced + word for spaced, word in drawn] + [" бббббб-аааааа", "ааааа"]
    chunks += [chunk for twins in TWINS for chunk in (*twins, twins[0])]
    pipeline = Pipeline(stages)
    texts, origins = PreTokenizer(pipeline).split_chunks(
        Ragged.of_bytes([c.encode() for c in chunks])
    )
    expected = [(row, p) for row, c in enumerate(chunks) for p in pipeline.pre_tokens_in_line(c)]
    assert sorted(zip(origins.tolist(), texts.byte_rows(), strict=True)) == sorted(expected)


@pytest.mark.parametrize("kind", hosts.KINDS)
def test_counted_chunks_encode_as_their_lines_do(small_host, kind):
    host = load_tokenizer(small_host(kind))
    lines = text.lines(text.LATIN, 200, seed=2)
    counts = count_chunks(["\n".join(lines).encode()])
    tally = Counter()
    for texts, weights in PreTokenizer(host.vocabulary.pipeline).split(counts.batches()):
        pieces = host.vocabulary.segmenter()(texts)
        for row, weight in zip(pieces.rows(), weights.tolist(), strict=True):
            tally.update({token: weight * row.count(token) for token in row})
    assert tally == Counter(token for ids in host.engine.encode(lines) for token in ids)


@given(st.lists(st.sampled_from([" ", "\n", "\r\n", "\t", "a", "ї", "。", "😊", "中" * 99])))
def test_chunks_cover_their_text_in_whole_characters(parts):
    block = "".join(parts).encode()
    chunks = cut_chunks(block).byte_rows()
    assert "".join(chunk.decode() for chunk in chunks).encode() == block
    assert all(len(c) <= MAX_CHUNK_BYTES + 3 and b" " not in c[1:] for c in chunks)


def test_a_path_through_the_merges_is_no_derivation():
    spec = hosts.handmade(
        ["a", "b", "c", "ab", "bc", "abc", "abab"], ["ab", "bc", ("a", "bc"), ("ab", "ab")]
    )
    vocabulary = read_vocabulary(spec, "test")[0]
    graph = vocabulary.graph
    assert vocabulary.unbuilt() == [5]
    assert graph.falls_with(1, among=range(7)) == [3, 4, 6]
    spare = np.array([True, True, True, True, False, True, True])
    assert list(graph.peel(spare, price=lambda token: token, take=lambda _: True)) == [5, 6, 3, 0]
    assert list(graph.peel(spare, price=lambda token: token, take=lambda t: t != 3)) == [5, 6]
    assert graph.build_order([6]) == [0, 1, 3, 6]


@pytest.mark.parametrize(
    ("token", "scripts"),
    [
        (" м".encode(), {"Cyrillic"}),
        (b" \xd0", {"Cyrillic"}),
        (b"\xbc", set()),
        (b"\xe1", set()),
        (b"\xe1\x88", {"Ethiopic"}),
        ("ʼー\u0301".encode(), set()),
        ("aб".encode() + b"\xe4\xb8", {"Latin", "Cyrillic"}),
    ],
)
def test_a_fragment_has_a_script_only_where_its_bytes_prove_it(token, scripts):
    assert token_scripts(token) == scripts


@given(st.text(min_size=1), st.data())
def test_every_slice_of_utf8_is_recognised(whole, data):
    encoded = whole.encode()
    start = data.draw(st.integers(0, len(encoded)))
    piece = encoded[start : data.draw(st.integers(start, len(encoded)))]
    head, middle, tail = split_partial(piece)
    assert head + middle.encode() + tail == piece


@pytest.mark.parametrize(
    "broken", [b"\xc0", b"a\xff", b"\xed\xa0", b"\xe0\x80", b"a\x80", b"\x80" * 4]
)
def test_bytes_outside_utf8_are_recognised(broken):
    assert split_partial(broken) is None


@given(
    st.lists(
        st.none() | st.binary(max_size=4) | st.text(MIXED, max_size=3).map(str.encode), min_size=1
    )
)
def test_scripts_in_bulk_are_those_of_each_token(texts):
    assert scripts_of_tokens(texts) == list(map(token_scripts, texts))


def test_script_names_in_any_case_or_as_codes():
    assert resolve_script("cyrl") == resolve_script("CYRILLIC") == ("Cyrillic",)
    assert resolve_script("Jpan") == ("Han", "Hiragana", "Katakana")
