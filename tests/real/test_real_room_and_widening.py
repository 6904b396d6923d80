"""What lifts a promise, on real hosts and in both generations of transformers."""

import json
import subprocess

import pytest
from support import hosts, outside
from transformers import AutoTokenizer

import tokengraft

OLDER = (
    "import json, sys, transformers as t; assert t.__version__.startswith('4.57');"
    "opened = t.AutoTokenizer.from_pretrained(sys.argv[1]);"
    "print(opened(json.load(sys.stdin), add_special_tokens=False).input_ids)"
)
UNTOUCHED = ("eng", "deu", "ell", "tha", "cmn_Hans")


def assert_every_loader_agrees(host, output, language):
    others = [line for name in UNTOUCHED for line in outside.eval_lines(name)[::5]]
    lines = others + outside.eval_lines(language)[::5]
    command = [outside.path_from("TOKENGRAFT_PYTHON_TRANSFORMERS4"), "-c", OLDER, output]
    older = subprocess.run(
        command, input=json.dumps(lines).encode(), capture_output=True, check=True
    )
    newer = AutoTokenizer.from_pretrained(output)(lines, add_special_tokens=False).input_ids
    assert json.loads(older.stdout) == newer == hosts.ids_of(output, lines)
    assert newer[: len(others)] == hosts.ids_of(host, others)


@pytest.mark.parametrize(("name", "most"), [("llama3_1", 1.9), ("smol", 2.0)])
def test_hindi_words_come_whole(tmp_path, name, most):
    host = outside.host(name)
    donor = {"scripts": "Devanagari", "widen": True, "corpus": {"wordfreq": "hi"}, "tokens": 2000}
    size = hosts.engine_of(host).get_vocab_size() + 2000
    output = tokengraft.adapt(
        {"host": host, "size": size, "donors": [donor]}, tmp_path / "o"
    ).output
    hindi = outside.eval_lines("hin")
    assert sum(map(len, hosts.ids_of(output, hindi))) < most * len(" ".join(hindi).split())
    assert_every_loader_agrees(host, output, "hin")


def test_placeholders_alone_change_no_other_text(tmp_path):
    host = outside.host("gemma3")
    donor = {"scripts": "Cyrillic", "corpus": outside.data("train/uk/wikipedia.txt.gz")}
    recipe = {"host": host, "prune": {"reserved": True}, "donors": [donor]}
    report = tokengraft.adapt(recipe, tmp_path / "out")
    assert len(report.placeholders) == report.replaced > 6000
    assert_every_loader_agrees(host, report.output, "ukr")


def test_a_kept_language_keeps_its_acronyms_and_compounds(tmp_path):
    host, kept = outside.host("xlmr"), {"keep_languages": ["en", "uk"], "tail": 170_002}
    output = tokengraft.adapt({"host": host, "size": 80_000, "prune": kept}, tmp_path / "o").output
    before, after = map(hosts.engine_of, (host, output))
    words = 'The UN said: "The home-based DNA test". США та ООН'
    assert after.encode(words).tokens == before.encode(words).tokens
    for lines in map(outside.eval_lines, ("eng", "ukr")):
        old, new = (sum(map(len, engine.encode_batch(lines))) for engine in (before, after))
        assert new <= 1.005 * old


def test_each_budget_of_a_plan_costs_what_its_own_plan_says():
    donor = {"scripts": "Cyrillic", "corpus": {"wordfreq": "uk", "min_frequency": 1e-5}}
    recipe = {"host": outside.host("smol"), "prune": {"least_harm": True}, "donors": [donor]}
    smaller, _ = tokengraft.plan(recipe, budgets=[3000, 6000]).budgets
    assert smaller.costs == tokengraft.plan(recipe | {"tokens": 3000}).costs
