"""`graft`, and the other commands on objects."""

import html
import json
import tempfile

import datasets
import pyarrow as pa
import pytest
from support import hosts, text
from tokenizers import Tokenizer, pre_tokenizers
from transformers import AutoTokenizer

import tokengraft
from tokengraft import InputError

LINES = text.lines(text.CYRILLIC, 600)  # those of the `corpus` fixture
PRUNE = {"keep": {"Han": 0.1, "Greek": 0.1}, "tail": 300}


def graft(host, corpus, evaluate=(), **donor):
    donors = [{"scripts": ["Cyrillic"], "tokens": 100, "corpus": corpus, **donor}]
    return tokengraft.graft(host, prune=PRUNE, donors=donors, evaluate=evaluate)


def dataset(column="text"):
    return datasets.Dataset.from_dict({"n": range(len(LINES)), column: LINES})


CORPORA = {
    "Dataset": lambda: [dataset()],
    "alone": dataset,
    "formatted": lambda: [dataset().with_format("pandas")],
    "transformed": lambda: dataset("x").with_transform(lambda rows: {"text": rows["x"]}),
    "column": lambda: [
        {"dataset": dataset("body").add_column("url", LINES[::-1]), "column": "body"}
    ],
    "DatasetDict": lambda: [datasets.DatasetDict(train=dataset(), test=dataset().take(3))],
    "IterableDataset": lambda: [dataset().to_iterable_dataset(3)],
    "no features": lambda: dataset("x").to_iterable_dataset().map(lambda r: {"text": r["x"]}),
    "list": lambda: [{"texts": LINES}],
    "inner list": lambda: [LINES],
    "generator": lambda: (line + "\n" for line in LINES),
    "records": lambda: [{"texts": iter([{"id": 1, "text": x} for x in [*LINES, None]])}],
    "table": lambda: pa.table({"text": LINES}),
    "data frame": lambda: dataset().to_pandas(),
}


@pytest.mark.parametrize("name", CORPORA)
def test_objects_give_the_vocabulary_of_files(recipe, small_host, name):
    keys = {"tokens": 450, "phrases": 0.3}  # which read the text a second time
    on_disk = tokengraft.adapt(recipe("fallback", keys, prune=PRUNE))
    result = graft(hosts.engine_of(small_host("fallback")), CORPORA[name](), **keys)
    assert result.report.donors[0].roles["phrase"]
    assert result.report.fingerprint == on_disk.fingerprint
    assert result.tokenizer.to_str() == hosts.engine_of(on_disk.output).to_str()


@pytest.mark.parametrize("kind", hosts.KINDS)
def test_a_transformers_host_keeps_its_template_and_stays_as_it_was(recipe, small_host, kind):
    host, data = AutoTokenizer.from_pretrained(small_host(kind)), dataset()
    before = host.backend_tokenizer.to_str(), data.format, data.column_names
    result = graft(host, [data])
    assert (host.backend_tokenizer.to_str(), data.format, data.column_names) == before
    assert result.report.fingerprint == tokengraft.adapt(recipe(kind, prune=PRUNE)).fingerprint
    opened, chat = result.to_transformers(), [{"role": "user", "content": "12"}]
    assert opened.apply_chat_template(chat) == host.apply_chat_template(chat)
    assert opened.encode(LINES[0]) == result.tokenizer.encode(LINES[0]).ids != host.encode(LINES[0])


def test_padding_and_truncation_survive_and_do_not_bear_on_the_report(small_host):
    host = hosts.engine_of(small_host("bytes"))
    plain = graft(host, [LINES], [LINES[:9]]).report
    host.enable_padding(length=64, pad_token="</s>", pad_id=2)
    host.enable_truncation(5)
    before = host.to_str()
    result = graft(host, [LINES], [LINES[:9]])
    assert (result.report.texts, host.to_str()) == (plain.texts, before)
    assert (result.tokenizer.padding, result.tokenizer.truncation) == (
        host.padding,
        host.truncation,
    )


def test_nothing_is_left_until_it_is_saved(recipe, small_host, tmp_path, monkeypatch, cold_cache):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    graft(hosts.engine_of(small_host("bytes")), iter(LINES))
    assert not list(tmp_path.iterdir())

    result = graft(small_host("bytes"), iter(LINES))
    result.tokenizer.add_tokens(["mine"])
    saved, written = result.save("saved").output, tokengraft.adapt(recipe(prune=PRUNE)).output
    assert {path.name for path in saved.iterdir()} == {path.name for path in written.iterdir()}
    for name in ("tokenizer.json", "tokenizer_config.json", "changes.json"):
        assert (saved / name).read_bytes() == (written / name).read_bytes()
    assert result.report.changes == json.loads((saved / "changes.json").read_bytes())
    with pytest.raises(InputError, match="texts: "):
        tokengraft.adapt(saved / "recipe.yaml", "again")


def test_inspection_takes_objects(small_host):
    folder = small_host("bytes")
    result = graft(folder, [LINES])
    for host in (hosts.engine_of(folder), AutoTokenizer.from_pretrained(folder)):
        assert tokengraft.audit(host).statuses == tokengraft.audit(folder).statuses
        assert tokengraft.explain(host, "the").ids == hosts.ids_of(folder, ["the"])[0]
        ((change,),) = tokengraft.compare([host, result], text=[dataset()]).texts
        assert change.tokens_after == sum(len(result.tokenizer.encode(x)) - 1 for x in LINES)
    assert tokengraft.audit(result).fingerprint == result.report.fingerprint


def test_reports_draw_themselves_with_tokens_inert(small_host):
    attack = "<img src=x onerror=alert(1)>"
    tokenizer = Tokenizer.from_str(json.dumps(hosts.handmade(["a", attack])))
    result = graft(small_host("bytes"), [LINES], name=attack)
    audit, explained = tokengraft.audit(tokenizer), tokengraft.explain(tokenizer, token=attack)
    for drawn in (result, result.report, audit, explained):
        assert "<img" not in drawn._repr_html_()
        assert "onerror=alert(1)" in html.unescape(drawn._repr_html_())


def exhausted():
    lines = iter(LINES)
    list(lines)
    return lines


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        (exhausted, "empty or exhausted"),
        (lambda: [{"texts": "one string"}], "type str is no corpus"),
        (lambda: [object()], "type object is no corpus"),
        (lambda: [["a", 7]], "item 2.* int is no text"),
        (lambda: [["a", "\udc80"]], "lone surrogate"),
        (lambda: LINES, "go under `texts`"),
        (lambda: dataset().remove_columns("text"), "no text column 'text'"),
        (lambda: dataset("a").add_column("b", LINES), "Set `column` to one of: a, b"),
        (lambda: datasets.DatasetDict(test=dataset()), "no split 'train'"),
    ],
)
def test_a_wrong_corpus_is_named(small_host, corpus, message):
    with pytest.raises(InputError, match=message):
        graft(small_host("bytes"), corpus())


def test_a_wrong_host_is_named(small_host):
    custom = hosts.engine_of(small_host("bytes"))
    custom.pre_tokenizer = pre_tokenizers.PreTokenizer.custom(object())
    for host, message in (
        (dataset(), "Dataset is no tokenizer"),
        (7, "host: must be"),
        (custom, "saved"),
    ):
        with pytest.raises(InputError, match=message):
            graft(host, [LINES])
    with pytest.raises(InputError, match="dict is no tokenizer"):
        tokengraft.audit({})
    with pytest.raises(InputError, match="Save it first"):
        tokengraft.embed("model", graft(small_host("bytes"), [LINES]), "out")
