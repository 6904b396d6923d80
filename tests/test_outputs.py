"""Every path that a command writes, against inputs, other commands' outputs and edited files."""

import json
import os
import shutil
from types import SimpleNamespace

import pytest
from support import hosts, outside, text

import tokengraft
from tokengraft import InputError

# For each kind of output: how to write it to a path, given the inputs.
FOLDERS = {
    "adapt": lambda i, o, **k: tokengraft.adapt(i.recipe, o, **k),
    "adapt with a model": lambda i, o, **k: tokengraft.adapt(
        i.recipe, o, overrides={"model": i.host}, **k
    ),
    "train": lambda i, o, **k: tokengraft.train(i.text, o, tokens=300, host=i.host, **k),
    "repair": lambda i, o, **k: tokengraft.repair(i.host, o, text=[i.text], **k),
    "export vocab-merges": lambda i, o, **k: tokengraft.export(
        i.host, "vocab-merges", o, text=[i.text], **k
    ),
    "embed": lambda i, o, **k: tokengraft.embed(i.host, i.adapted, o, **k),
    "heal": lambda i, o, **k: tokengraft.heal(i.embedded, i.text, o, tokens=1, **k),
}
FILES = {
    "count": lambda i, o, **k: tokengraft.count(i.text, o, **k),
    "audit --csv": lambda i, o, **k: tokengraft.audit(i.host, text=[i.text], csv=o, **k),
    "audit --html": lambda i, o, **k: tokengraft.audit(i.host, corpus=[i.text], html=o, **k),
    "compare --csv": lambda i, o, **k: tokengraft.compare([i.host] * 2, text=[i.text], csv=o, **k),
    "compare --html": lambda i, o, **k: tokengraft.compare(
        [i.host] * 2, text=[i.text], html=o, **k
    ),
    "export tiktoken": lambda i, o, **k: tokengraft.export(
        i.host, "tiktoken", o, text=[i.text], **k
    ),
    "export gguf": lambda i, o, **k: tokengraft.export(i.host, "gguf", o, text=[i.text], **k),
    "export gguf --into": lambda i, o, **k: tokengraft.export(
        i.host, "gguf", o, into=i.gguf, text=[i.text], **k
    ),
    "export sentencepiece": lambda i, o, **k: tokengraft.export(
        i.pieces, "sentencepiece", o, text=[i.text], **k
    ),
    "init": lambda i, o, **k: tokengraft.init(
        i.host, "uk", o, tokens=20, corpus=[i.text], keep_languages=(), **k
    ),
}
WRITERS = FOLDERS | FILES
pytestmark = pytest.mark.xdist_group("outputs")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, small_host):
    outside.module("torch")
    from transformers import GPT2Config, GPT2LMHeadModel

    root = tmp_path_factory.mktemp("inputs")
    i = SimpleNamespace(root=root, pieces=small_host("fallback"))
    i.text = text.write(root / "text" / "uk.txt", text.lines(text.CYRILLIC, 60))
    i.host = shutil.copytree(small_host("bytes"), root / "host")
    size = hosts.engine_of(i.host).get_vocab_size()
    ids = {"bos_token_id": 1, "eos_token_id": 2}
    config = GPT2Config(vocab_size=size, n_embd=8, n_layer=1, n_head=1, **ids)
    GPT2LMHeadModel(config).save_pretrained(i.host)
    donor = {"scripts": "Cyrillic", "corpus": str(i.text)}
    recipe = json.dumps({"host": str(i.host), "prune": {"tail": 20}, "donors": [donor]})
    i.recipe = text.write(root / "recipes" / "recipe.yaml", [recipe])
    i.adapted = tokengraft.adapt(i.recipe, root / "adapted").output
    i.embedded = tokengraft.embed(i.host, i.adapted, root / "embedded").output
    i.gguf = tokengraft.export(i.host, "gguf", root / "host.gguf").output
    return i


@pytest.fixture(scope="module")
def written(inputs, tmp_path_factory):
    """A folder for each kind of output, which holds one as `out`."""
    folders = {name: tmp_path_factory.mktemp("written") for name in WRITERS}
    for name, folder in folders.items():
        WRITERS[name](inputs, folder / "out")
    return folders


def inputs_of(name, i):
    host = i.pieces if name == "export sentencepiece" else i.host
    if name in FILES:
        own = [host / "tokenizer.json", host / "tokenizer_config.json"] * (name != "count")
        return [i.text, *own, *[i.gguf] * name.endswith("--into")]
    named = {"embed": [host, i.adapted], "heal": [i.embedded, i.text.parent]}
    return named.get(name, [host, i.text.parent, *[i.recipe.parent] * name.startswith("adapt")])


@pytest.mark.parametrize("name", WRITERS)
def test_no_input_is_replaced_even_by_force(inputs, name, tmp_path):
    before = contents(inputs.root)
    for number, path in enumerate([*inputs_of(name, inputs), *[inputs.root] * (name in FOLDERS)]):
        (tmp_path / str(number)).symlink_to(path)
        for output in (path, tmp_path / str(number)):
            with pytest.raises(InputError, match="would overwrite"):
                WRITERS[name](inputs, output, force=True)
    assert contents(inputs.root) == before


@pytest.mark.parametrize("name", WRITERS)
def test_no_other_commands_output_is_replaced(inputs, written, name):
    for other, folder in written.items():
        if other == name or (other, name) == ("adapt", "adapt with a model"):
            continue
        before = contents(folder)
        inner = [folder / "out" / "tokenizer_config.json"] * (name in FILES and other in FOLDERS)
        for output in (folder / "out", *inner):
            with pytest.raises(InputError, match="The output"):
                WRITERS[name](inputs, output)
        assert contents(folder) == before


@pytest.mark.parametrize("name", WRITERS)
def test_an_edited_output_is_replaced_only_by_force(inputs, written, name, tmp_path):
    output = shutil.copytree(written[name], tmp_path / "copy") / "out"
    if name != "init":  # a recipe is there to be edited, so it is never taken for ours
        WRITERS[name](inputs, output)
    files = [output / "tokenizer_config.json"] if name in FOLDERS else [output]
    for file in files + [output.with_name("out.json")] * (name == "export tiktoken"):
        stamp, edited = file.stat(), file.read_bytes()[:-1] + b"?"
        file.write_bytes(edited)
        os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
        before = contents(tmp_path)
        with pytest.raises(InputError, match="--force"):
            WRITERS[name](inputs, output)
        assert contents(tmp_path) == before
        WRITERS[name](inputs, output, force=True)
        assert file.read_bytes() != edited


def test_the_json_beside_a_rank_file_replaces_no_tokenizer(inputs):
    with pytest.raises(InputError, match=r"would overwrite .*tokenizer\.json"):
        tokengraft.export(inputs.adapted, "tiktoken", inputs.adapted / "tokenizer", force=True)
    assert not (inputs.adapted / "tokenizer").exists()


def test_a_resolved_recipe_runs_again_in_its_own_folder(recipe):
    first = tokengraft.adapt(recipe())
    assert tokengraft.adapt(first.output / "recipe.yaml").fingerprint == first.fingerprint


def test_two_reports_need_two_files(small_host, tmp_path):
    with pytest.raises(InputError, match="both name"):
        tokengraft.audit(small_host("bytes"), csv=tmp_path / "x", html=tmp_path / "x")


def test_force_is_a_flag(cli, corpus, tmp_path):
    mine = text.write(tmp_path / "mine", ["notes"])
    assert cli("count", corpus, "-o", mine)[0] == 2
    assert cli("count", corpus, "-o", mine, "--force")[0] == 0
