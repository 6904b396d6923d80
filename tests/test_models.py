"""embed and heal. The checkpoints are made here; only the tests of healing need torch."""

import json
import shutil
import subprocess
import sys
from collections import namedtuple
from contextlib import nullcontext

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import hosts, outside, text

import tokengraft
from tokengraft import InputError
from tokengraft.progress import Progress

WIDTH = 16
LAYOUTS = {
    "tied": ({"model.embed_tokens.weight": 2}, 0, 1),
    "untied": ({"model.embed_tokens.weight": 2, "lm_head.weight": 2, "lm_head.bias": 1}, 0, 1),
    "padded": ({"transformer.wte.weight": 2}, 52, 1),
    "nested-and-sharded": (
        {"language_model.model.embed_tokens.weight": 2, "language_model.lm_head.weight": 2},
        4,
        3,
    ),
}


@pytest.fixture
def adapted(recipe):
    return tokengraft.adapt(recipe()).output


@pytest.fixture
def checkpoint(small_host, tmp_path):
    def make(layout="tied", dtype="float32", **extra):
        folder = shutil.copytree(small_host("bytes"), tmp_path / "model")
        names, padding, shards = LAYOUTS[layout]
        rows, draw = hosts.engine_of(folder).get_vocab_size() + padding, np.random.default_rng(0)
        shapes = {name: (rows, WIDTH)[:rank] for name, rank in names.items()}
        shapes |= {
            "vision.position_embedding.weight": (64, WIDTH),
            "layers.0.mlp.weight": (WIDTH, WIDTH),
        }
        tensors = {
            name: draw.normal(size=shape).astype(dtype) for name, shape in shapes.items()
        } | extra
        files = {
            name: f"model-{n % shards + 1:05}-of-{shards:05}.safetensors"
            for n, name in enumerate(tensors)
        }
        for file in set(files.values()):
            save_file({k: v for k, v in tensors.items() if files[k] == file}, folder / file)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
        (folder / "config.json").write_text('{"hidden_size": 16}')
        return folder

    return make


def weights(folder):
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def new_pieces(folder):
    return {
        e["id"]: e["pieces"] for e in json.loads((folder / "changes.json").read_bytes())["added"]
    }


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_only_the_replaced_rows_change(checkpoint, adapted, tmp_path, layout, dtype):
    model = checkpoint(layout, dtype)
    output = tokengraft.embed(model, adapted, tmp_path / "embedded", method="mean").output
    old, new, pieces = weights(model), weights(output), new_pieces(adapted)
    assert old.keys() == new.keys()
    for name, before in old.items():
        ids = list(pieces) if name in LAYOUTS[layout][0] else []
        assert np.delete(new[name], ids, 0).tobytes() == np.delete(before, ids, 0).tobytes()
        for token in ids:
            mean = before[pieces[token]].astype("float32").mean(axis=0)
            np.testing.assert_allclose(new[name][token], mean, atol=2e-3)
    assert (output / "tokenizer.json").read_bytes() == (adapted / "tokenizer.json").read_bytes()
    assert json.loads((output / "embedding.json").read_bytes())["changed_ids"] == list(pieces)


def test_a_stored_copy_of_a_tied_head_stays_equal(checkpoint, adapted, tmp_path):
    matrix = np.random.default_rng(1).normal(size=(1100, WIDTH)).astype("float32")
    model = checkpoint(**{"model.embed_tokens.weight": matrix, "lm_head.weight": matrix})
    new = weights(tokengraft.embed(model, adapted, tmp_path / "embedded").output)
    assert (new["lm_head.weight"] == new["model.embed_tokens.weight"]).all()
    assert (new["lm_head.weight"] != matrix).any()


def pickled(model):
    for shard in model.glob("model*"):
        shard.unlink()
    (model / "pytorch_model.bin").write_bytes(b"\x80\x04")


def truncated(model):
    shard = next(model.glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-10])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: hosts.save(hosts.train_host("lookup"), model), "not the adapted one's host"),
        (lambda model: (model / "tokenizer.json").unlink(), "needs its tokenizer"),
        (
            lambda model: (model / "config.json").write_text(
                '{"quantization_config": {"bits": 4}}'
            ),
            "quantized",
        ),
        (lambda model: next(model.glob("*00002*")).unlink(), "lacks its shard model-00002"),
        (pickled, "pickled"),
        (truncated, "truncated"),
    ],
)
def test_a_wrong_model_is_refused_before_anything_is_written(
    checkpoint, adapted, tmp_path, damage, message
):
    model = checkpoint("nested-and-sharded")
    damage(model)
    with pytest.raises(InputError, match=message):
        tokengraft.embed(model, adapted, tmp_path / "new" / "embedded")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"model.embed_tokens.weight": np.zeros((1100, WIDTH), "int8")}, "quantized"),
        (
            {"mystery.weight": np.zeros((WIDTH, 1100), "float32")},
            "mystery.weight has an entry for each token",
        ),
    ],
)
def test_tensors_that_cannot_be_set_are_refused(checkpoint, adapted, tmp_path, tensors, message):
    with pytest.raises(InputError, match=message):
        tokengraft.embed(checkpoint(**tensors), adapted, tmp_path / "embedded")


def test_twice_in_place_or_without_room_is_refused(checkpoint, adapted, tmp_path, monkeypatch):
    model = checkpoint()
    once = tokengraft.embed(model, adapted, tmp_path / "once").output
    with pytest.raises(InputError, match="embedded already"):
        tokengraft.embed(once, adapted, tmp_path / "twice")
    for output in (model, adapted):
        with pytest.raises(InputError, match="would overwrite"):
            tokengraft.embed(model, adapted, output)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(InputError, match="GB free"):
        tokengraft.embed(model, adapted, tmp_path / "large")


def test_untrained_rows_are_listed_and_spent_first(checkpoint, recipe, small_host):
    leaves = list(
        new_pieces(tokengraft.adapt(recipe(prune={"tail": 60}, donor={"tokens": 60})).output)
    )
    idle = next(
        token
        for token in leaves
        if not tokengraft.explain(small_host("bytes"), id=token).verdict.builds
    )
    matrix = np.random.default_rng(1).normal(size=(1100, WIDTH)).astype("float32")
    matrix[idle] *= 0.01
    model = checkpoint(**{"model.embed_tokens.weight": matrix})
    report = tokengraft.audit(model, model=model)
    assert [finding.id for finding in report.defects if finding.reason == "untrained"] == [idle]
    spent = tokengraft.adapt(
        recipe(model=model, prune={"tail": 60, "untrained": True}, donor={"tokens": 1})
    )
    assert list(new_pieces(spent.output)) == [idle]
    assert spent.embed.rows == 1


@pytest.fixture
def tiny_model(small_host, tmp_path):
    torch = outside.module("torch")
    import transformers

    def make(tied=True, dtype="float32", family="Llama"):
        torch.manual_seed(0)
        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "head_dim": 16}
        heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.2}
        config = getattr(transformers, f"{family}Config")(
            vocab_size=1104, tie_word_embeddings=tied, **sizes, **heads
        )
        folder = shutil.copytree(small_host("bytes"), tmp_path / "model")
        transformers.AutoModelForCausalLM.from_config(
            config, dtype=getattr(torch, dtype)
        ).save_pretrained(folder)
        return folder

    return make


def changed_rows(first, second):
    from safetensors.torch import load_file as load_torch

    old, new = (load_torch(folder / "model.safetensors") for folder in (first, second))
    rows = {
        name: (old[name] != new[name]).reshape(len(old[name]), -1).any(1).nonzero() for name in old
    }
    return {name: found.flatten().tolist() for name, found in rows.items() if len(found)}


def test_bfloat16_rows_round_as_torch_rounds(tiny_model, adapted, tmp_path):
    from safetensors.torch import load_file as load_torch

    model = tiny_model(dtype="bfloat16")
    output = tokengraft.embed(model, adapted, tmp_path / "embedded", method="mean").output
    old, new = (
        load_torch(f / "model.safetensors")["model.embed_tokens.weight"] for f in (model, output)
    )
    pairs = {token: pieces for token, pieces in new_pieces(adapted).items() if len(pieces) == 2}
    assert pairs
    assert all(
        (old[pieces].float().mean(0).bfloat16() == new[token]).all()
        for token, pieces in pairs.items()
    )


@pytest.mark.parametrize(
    ("tied", "family"), [(True, "Llama"), (False, "Llama"), (True, "Gemma3Text")]
)
def test_heal_lowers_the_loss_through_the_new_rows_alone(
    tiny_model, adapted, corpus, tmp_path, tied, family
):
    embedded = tokengraft.embed(
        tiny_model(tied, family=family), adapted, tmp_path / "embedded"
    ).output
    healed = tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=25_000).output
    matrices = ["model.embed_tokens.weight", *["lm_head.weight"] * (not tied)]
    assert changed_rows(embedded, healed) == {name: list(new_pieces(adapted)) for name in matrices}
    held_out = {"text": "\n".join(text.lines(text.CYRILLIC, 20, seed=8))}
    before, after = tokengraft.compare([embedded, healed], text=[held_out], models=True).models
    assert after.bits_per_byte < 0.97 * before.bits_per_byte
    assert after.characters_per_second > 0


def test_an_interrupted_heal_resumes_to_the_same_weights(tiny_model, adapted, corpus, tmp_path):
    class Interrupts(Progress):
        def show(self, name, total):
            calls = []

            def advance(amount):
                calls.append(amount)
                if name == "heal" and len(calls) == 4:
                    raise KeyboardInterrupt

            return nullcontext(advance)

    embedded = tokengraft.embed(tiny_model(), adapted, tmp_path / "embedded").output
    with pytest.raises(KeyboardInterrupt):
        tokengraft.heal(embedded, corpus, tmp_path / "resumed", tokens=4000, progress=Interrupts())
    assert not (tmp_path / "resumed").exists()
    resumed, straight = (
        tokengraft.heal(embedded, corpus, tmp_path / n, tokens=4000)
        for n in ("resumed", "straight")
    )
    assert (len(resumed.warnings), len(straight.warnings)) == (1, 0)
    assert not changed_rows(resumed.output, straight.output)
    assert not list(tmp_path.glob(".*"))


def test_one_recipe_does_it_all(tiny_model, recipe):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = tiny_model()
    report = tokengraft.adapt(recipe(host=model, model=model, heal={"minutes": 0.005}))
    assert report.heal.steps > 0
    assert changed_rows(model, report.output) == {
        "model.embed_tokens.weight": list(new_pieces(report.output))
    }
    prompt = AutoTokenizer.from_pretrained(report.output)("оан", return_tensors="pt").input_ids
    generated = AutoModelForCausalLM.from_pretrained(report.output).generate(
        prompt, min_new_tokens=3, max_new_tokens=3
    )
    assert generated.shape[1] == prompt.shape[1] + 3


def test_heal_refuses_what_it_cannot_train_on(tiny_model, adapted, corpus, tmp_path):
    model = tiny_model()
    with pytest.raises(InputError, match="that `tokengraft embed` wrote"):
        tokengraft.heal(model, corpus, tmp_path / "healed", tokens=9)
    embedded = tokengraft.embed(model, adapted, tmp_path / "embedded").output
    for source, budget, message in (
        (corpus, None, "needs a budget"),
        ({"wordfreq": "uk"}, 9, "running text"),
        ({"text": "only English"}, 9, "none of the new tokens"),
    ):
        with pytest.raises(InputError, match=message):
            tokengraft.heal(embedded, source, tmp_path / "healed", tokens=budget)


def test_the_example_of_continued_training(tiny_model, adapted, corpus, tmp_path):
    embedded = tokengraft.embed(tiny_model(tied=False), adapted, tmp_path / "embedded").output
    example = outside.ROOT / "examples" / "continue_training.py"
    subprocess.run(
        [sys.executable, example, embedded, corpus, tmp_path / "trained", "--steps", "3"],
        check=True,
    )
    changed = changed_rows(embedded, tmp_path / "trained")
    assert changed["lm_head.weight"] == list(new_pieces(adapted))
    assert set(changed["model.embed_tokens.weight"]) <= set(new_pieces(adapted))
    assert "model.layers.0.mlp.up_proj.weight" in changed
