"""Hosts whose files say more, or less, than a tokenizer.json would."""

import base64
import io
import json

import pytest
import sentencepiece
from support import hosts, text
from tokenizers import Tokenizer, pre_tokenizers, processors

import tokengraft
from tokengraft import InputError
from tokengraft.unicode.alphabet import BYTE_CHARACTERS

LINE = text.lines(text.CYRILLIC, 1, seed=3)[0]


def write_json(path, value):
    text.write(path, [json.dumps(value)])


@pytest.mark.parametrize(
    ("tokenizer_class", "files"),
    [
        ("M2M100Tokenizer", ["sentencepiece.bpe.model"]),
        ("MarianTokenizer", ["source.spm", "target.spm"]),
    ],
)
def test_sentencepiece_cuts_and_vocab_json_numbers(tmp_path, tokenizer_class, files):
    from transformers import AutoTokenizer

    lines, stored = text.lines(text.LATIN, 200), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=stored,
        vocab_size=200,
        model_type="bpe",
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=stored.getvalue())
    order = ["<s>", "<pad>", "</s>", "<unk>", *map(model.id_to_piece, range(199, 2, -1))]
    write_json(tmp_path / "vocab.json", {piece: index for index, piece in enumerate(order)})
    write_json(tmp_path / "tokenizer_config.json", {"tokenizer_class": tokenizer_class})
    for name in files:
        (tmp_path / name).write_bytes(stored.getvalue())
    theirs = AutoTokenizer.from_pretrained(tmp_path).encode(lines[0], add_special_tokens=False)
    assert list(tokengraft.explain(tmp_path, lines[0]).ids) == theirs


def test_a_class_of_its_own_gives_way_to_one_that_opens(recipe, small_host, tmp_path):
    from transformers import AutoTokenizer

    tokens = list(hosts.spec_of(small_host("bytes"))["model"]["vocab"])[3:]
    ranks = [base64.b64encode(bytes(map(BYTE_CHARACTERS.index, t))).decode() for t in tokens]
    text.write(tmp_path / "host/tiktoken.model", [f"{t} {n}" for n, t in enumerate(ranks)])
    config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    write_json(tmp_path / "host/tokenizer_config.json", config)
    report = tokengraft.adapt(recipe(host=str(tmp_path / "host"), pattern="gpt2"))
    opened = AutoTokenizer.from_pretrained(report.output, trust_remote_code=False)
    assert [opened.encode(LINE, add_special_tokens=False)] == hosts.ids_of(report.output, [LINE])
    assert any("tokenizer class (Own)" in warning for warning in report.warnings)


@pytest.mark.parametrize("has_config", [True, False])
def test_word_ends_in_vocab_and_merges(tmp_path, has_config):
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens = [
        *letters,
        *(f"{c}</w>" for c in letters),
        "ca",
        "cat</w>",
        "<|startoftext|>",
        "<|endoftext|>",
    ]
    write_json(tmp_path / "vocab.json", {token: index for index, token in enumerate(tokens)})
    text.write(tmp_path / "merges.txt", ["#version: 0.2", "c a", "ca t</w>"])
    if has_config:
        write_json(tmp_path / "tokenizer_config.json", {"tokenizer_class": "CLIPTokenizer"})
    assert list(tokengraft.explain(tmp_path, "Cat").ids) == [tokens.index("cat</w>")]
    assert tokengraft.audit(tmp_path).size == len(tokens)


def test_a_language_code_shaped_like_the_hosts(small_host):
    host = hosts.engine_of(small_host("unigram"))
    with pytest.raises(InputError, match="ordinary text"):
        tokengraft.graft(host, size=host.get_vocab_size() + 1, special_tokens=["crh_Cyrl"])
    host.add_special_tokens(["eng_Latn", "ukr_Cyrl"])
    size = host.get_vocab_size()
    grown = tokengraft.graft(host, size=size + 1, special_tokens=["crh_Cyrl"]).tokenizer
    assert grown.encode("crh_Cyrl", add_special_tokens=False).ids == [size]


def test_a_post_processor_that_names_an_absent_token_is_bad_input(small_host):
    host = hosts.engine_of(small_host("bytes"))
    host.post_processor = processors.TemplateProcessing(
        "<gone> $A", special_tokens=[("<gone>", 1099)]
    )
    with pytest.raises(InputError, match="<gone>"):
        tokengraft.graft(host, size=1000)


@pytest.mark.parametrize(("lost", "passes"), [("Q", False), (BYTE_CHARACTERS[0xFF], True)])
def test_a_missing_byte_fails_the_audit_unless_utf8_never_uses_it(tmp_path, lost, passes):
    level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    tokens = [character for character in BYTE_CHARACTERS if character != lost]
    host = hosts.save(
        hosts.handmade(tokens, pre_tokenizer=level, decoder=level), tmp_path / "host", False
    )
    assert tokengraft.audit(host).passed == passes
    if not passes:
        tokengraft.repair(host, tmp_path / "out", grow=True)
        mended = Tokenizer.from_file(str(tmp_path / "out/tokenizer.json"))
        assert mended.decode(mended.encode("Quiz").ids) == "Quiz"


def test_several_audits_give_one_table(cli, small_host, tmp_path):
    page = tmp_path / "page.html"
    status, output, _ = cli("audit", small_host("bytes"), small_host("lookup"), "--html", page)
    assert (status, output.count("passes")) == (0, 2)
    assert "2 of 2 tokenizers pass" in page.read_text(encoding="utf-8")
