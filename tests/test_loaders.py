"""Hosts and results in their own loaders, and chat templates on the way to GGUF."""

import base64
import json
import subprocess
import sys
from importlib.metadata import version

import pytest
import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from support import hosts, outside
from test_formats import LINES, trained_sentencepiece

import tokengraft
from tokengraft import CheckError, InputError
from tokengraft.formats.gguf_container import read_gguf_header
from tokengraft.formats.loading import load_tokenizer
from tokengraft.validate.own_loaders import check_result_opens, host_reading_warnings
from tokengraft.vocab import Engine, Failed


def configure(folder, name="tokenizer_config.json", **keys):
    (folder / name).write_text(json.dumps(keys), encoding="utf-8")


@pytest.mark.parametrize(
    ("class_", "file", "options"),
    [
        ("XLMRobertaTokenizer", "sentencepiece.bpe.model", {}),
        ("T5Tokenizer", "spiece.model", {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}),
    ],
)
def test_a_model_with_configs_is_read_as_its_class_reads_it(
    recipe, tmp_path, class_, file, options
):
    from transformers import AutoTokenizer

    host = trained_sentencepiece(tmp_path / "host", **options)
    (host / "tokenizer.model").rename(host / file)
    configure(host, tokenizer_class=class_)
    loaded, theirs = load_tokenizer(host), AutoTokenizer.from_pretrained(host)
    assert loaded.vocabulary.all_ids == theirs.get_vocab()
    assert len(theirs) > 800
    assert [e.ids for e in loaded.engine.tokenizer.encode_batch(LINES)] == theirs(LINES).input_ids
    assert host_reading_warnings(loaded, LINES) == []
    output = tokengraft.adapt(recipe(host=host, donor={"tokens": 60})).output
    after = [e.ids for e in hosts.engine_of(output).encode_batch(LINES)]
    assert AutoTokenizer.from_pretrained(output)(LINES).input_ids == after


def test_a_class_that_cannot_read_the_file_is_reported(tmp_path):
    host = trained_sentencepiece(tmp_path / "host")
    configure(host, tokenizer_class="Own", auto_map={"AutoTokenizer": ["own.Own", None]})
    loaded = load_tokenizer(host)
    assert len(loaded.vocabulary) == 800
    assert "is read by itself" in loaded.warnings[0]


def test_tied_scores_are_reported_with_the_texts_that_differ(tmp_path):
    path = trained_sentencepiece(tmp_path / "host", model_type="bpe") / "tokenizer.model"
    assert host_reading_warnings(load_tokenizer(path), LINES) == []
    model = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())
    for piece in ("ᚠ", "ᚢ", "ᚠᚢ", "ᚢᚠ"):
        model.pieces.add(piece=piece, score=0)
    path.write_bytes(model.SerializeToString())
    tied, measured = host_reading_warnings(load_tokenizer(path), ["ᚢᚠᚢ", "ᚠᚢᚠ"])
    assert "share their score" in tied
    assert "1 of" in measured
    assert "sentencepiece gives" in measured


def test_a_difference_around_user_defined_pieces_is_reported(tmp_path):
    """tokenizers puts a space mark after each added token, and SentencePiece does not."""
    host = trained_sentencepiece(tmp_path / "host", user_defined_symbols=["<br>"])
    (warning,) = host_reading_warnings(load_tokenizer(host), [])
    assert "<br>" in warning


def rank_file(path, *more):
    tokens = [base64.b64encode(bytes([byte])).decode() for byte in range(256)] + list(more)
    path.write_text("".join(f"{token} {rank}\n" for rank, token in enumerate(tokens)))
    return path


def test_a_rank_file_with_an_empty_token_agrees_with_tiktoken(tmp_path):
    outside.module("tiktoken")
    loaded = load_tokenizer(rank_file(tmp_path / "a.tiktoken", "YWI=", "="), "gpt2")
    assert loaded.vocabulary.tokens[256:] == ["ab", ""]
    assert host_reading_warnings(loaded, LINES) == []
    # tiktoken drops the text that a pattern does not match, and tokenizers keeps it.
    (warning,) = host_reading_warnings(load_tokenizer(tmp_path / "a.tiktoken", r"\w+"), LINES)
    assert "tiktoken gives" in warning


@pytest.mark.parametrize("version", [2, "next"])
def test_a_newer_rank_map_is_refused_by_name(tmp_path, version):
    configure(tmp_path, "ranks.json", format_version=version)
    with pytest.raises(InputError, match=rf"ranks\.json has version {version}"):
        load_tokenizer(rank_file(tmp_path / "ranks"))


REBUILDS = pytest.mark.skipif(version("transformers") < "5", reason="version 4 keeps the pipeline")


def opened(spec, class_, edit, folder):
    """The check of a result that is the host with an edit."""
    configure(hosts.save(spec, folder), tokenizer_class=class_, unk_token="<unk>",
              bos_token="<s>", eos_token="</s>")  # fmt: skip
    host, source = load_tokenizer(folder), json.dumps(spec | edit).encode()
    files = {**host.side_files.for_output(), "tokenizer.json": source}
    return check_result_opens(files, Engine(source, "result"), host, LINES, changed=True)


@REBUILDS
def test_an_edit_that_the_class_drops_is_an_error(small_host, tmp_path):
    spec = hosts.spec_of(small_host("bytes"))
    edit = {"pre_tokenizer": hosts.spec_of(small_host("lookup"))["pre_tokenizer"]}
    assert opened(spec, "PreTrainedTokenizerFast", edit, tmp_path) == []
    with pytest.raises(CheckError, match="builds its own pre_tokenizer"):
        opened(spec, "GPT2Tokenizer", edit, tmp_path)


def test_an_id_that_the_class_gives_otherwise_is_an_error(small_host, tmp_path):
    spec = hosts.spec_of(small_host("bytes"))
    vocab = {"<gone>" if t == "</s>" else t: i for t, i in spec["model"]["vocab"].items()}
    edit = {"model": spec["model"] | {"vocab": vocab}, "added_tokens": spec["added_tokens"][:2]}
    with pytest.raises(CheckError, match="gives '</s>' the id"):
        opened(spec, "PreTrainedTokenizerFast", edit, tmp_path)


@REBUILDS
def test_what_the_class_does_to_the_host_too_is_a_warning(small_host, tmp_path):
    spec = hosts.spec_of(small_host("bytes")) | {"normalizer": {"type": "Lowercase"}}
    (warning,) = opened(spec, "GPT2Tokenizer", {}, tmp_path)
    assert "as it does for the untouched host" in warning


def test_a_plain_adapt_does_not_import_transformers(recipe):
    code = f"import sys, tokengraft; tokengraft.adapt({recipe()!r}); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert b"transformers" not in done.stdout.split()


@pytest.mark.parametrize("model", [{"unk_token": "<absent>"}, {}], ids=["raises", "drops"])
def test_the_engine_tells_a_text_that_it_cannot_spell(model):
    engine = Engine(json.dumps(hosts.handmade("ab", model=model)).encode(), "tiny")
    rows = engine.encode(["ab", "", "axb", "x"])
    assert [isinstance(ids, Failed) for ids in rows] == [False, False, True, True]
    assert rows[0] == [0, 1]


@pytest.mark.parametrize("kind", ["unigram", "prepend", "fallback"])
def test_an_export_warns_if_a_leading_space_is_read_otherwise(small_host, tmp_path, kind):
    report = tokengraft.export(small_host(kind), "sentencepiece", tmp_path / "export")
    runtime = sentencepiece.SentencePieceProcessor(model_file=str(report.output))
    differs = runtime.encode([" user"]) != hosts.ids_of(small_host(kind), [" user"])
    assert differs == (kind == "unigram")
    assert ["begins with a space" in warning for warning in report.warnings] == [True] * differs


def test_chat_templates_keep_their_names_in_a_gguf(small_host, tmp_path):
    host = hosts.save(hosts.spec_of(small_host("bytes")), tmp_path / "host", config=False)
    bare = tokengraft.export(host, "gguf", tmp_path / "bare.gguf").output
    configure(host, chat_template=[{"name": n, "template": n} for n in ("rag", "default")])
    (host / "additional_chat_templates").mkdir()
    (host / "additional_chat_templates" / "tool_use.jinja").write_text("tools")
    (host / "chat_template.jinja").write_text("newer")
    for name, into in (("own", None), ("filled", bare)):
        path = tokengraft.export(host, "gguf", tmp_path / f"{name}.gguf", into=into).output
        assert read_gguf_header(path).values["tokenizer.chat_template"] == "newer"
        assert read_gguf_header(path).values["tokenizer.chat_templates"] == ["rag", "tool_use"]
        templates = load_tokenizer(path).side_files.named_templates
        assert templates == {"default": "newer", "rag": "rag", "tool_use": "tools"}


def test_every_command_shows_the_warnings_of_reading(recipe, tmp_path):
    host = trained_sentencepiece(tmp_path / "host", model_type="bpe")
    model = sentencepiece_model_pb2.ModelProto.FromString((host / "tokenizer.model").read_bytes())
    model.pieces[20].score = model.pieces[21].score
    (host / "tokenizer.model").write_bytes(model.SerializeToString())
    for report in (
        tokengraft.adapt(recipe(host=host, donor={"tokens": 60})),
        tokengraft.plan(recipe(host=host, donor={"tokens": 60})),
        tokengraft.audit(host),
        tokengraft.explain(host, "a"),
        tokengraft.compare([host, host]),
        tokengraft.repair(host),
        tokengraft.export(host, "sentencepiece", tmp_path / "export"),
    ):
        assert any("share their score" in warning for warning in report.warnings), type(report)


@pytest.mark.parametrize("model", [{"unk_token": "<absent>"}, {}], ids=["raises", "drops"])
def test_a_line_that_fails_to_encode_is_no_gain(tmp_path, model):
    pair = [hosts.save(hosts.handmade(t, model=model), tmp_path / t, False) for t in ("abx", "ab")]
    report = tokengraft.compare(pair, text=[{"text": "axb"}])
    assert (report.texts[0][0].change_percent, report.texts[0][0].lines_failed) == (0, 1)
    assert "cannot spell" in report.warnings[0]
