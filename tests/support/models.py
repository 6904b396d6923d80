"""Small checkpoints, and reading them with nothing of the product's."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file

from support import hosts

WIDTH = 16


def weights(folder):
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def new_pieces(folder):
    return {
        e["id"]: e["pieces"] for e in json.loads((folder / "changes.json").read_bytes())["added"]
    }


def read(folder, name):
    return json.loads((folder / name).read_bytes())


def untie(folder):
    """Give a tied model a head that differs in the new rows, as `heal --untie` of 0.3.0 did."""
    tensors = weights(folder)
    head = tensors["model.embed_tokens.weight"].copy()
    head[list(new_pieces(folder))] *= 1.05
    save_file(tensors | {"lm_head.weight": head}, folder / "model.safetensors", {"format": "pt"})
    config = read(folder, "config.json") | {"tie_word_embeddings": False}
    record = read(folder, "embedding.json") | {"untied": True, "healed_by": "an earlier release"}
    return fill(folder, {"config.json": config, "embedding.json": record})


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


WHOLE = {
    "modules.json": [{"path": ""}, {"path": "1_Pooling"}, {"path": "2_Dense"}],
    "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
    "preprocessor_config.json": {"size": 224},
    "modeling_own.py": "raise SystemExit",
    "NOTICE": "Made up.",
}
OUTDATED = ["pytorch_model.bin", "2_Dense/pytorch_model.bin", "onnx/config.json", "unigram.json"]


def furnished(model):
    fill(model, {**WHOLE, **dict.fromkeys(OUTDATED, "old"), "README.md": "The host's card."})
    save_file({"linear.weight": noise(WIDTH, WIDTH)}, model / "2_Dense/model.safetensors")
    save_file({"tok_embeddings.weight": noise(1100, WIDTH)}, model / "other.safetensors")
    return model


def assert_whole(output, model):
    for name in (*WHOLE, "2_Dense/model.safetensors"):
        assert (output / name).read_bytes() == (model / name).read_bytes()
    assert not any((output / name).exists() for name in (*OUTDATED, "other.safetensors"))
    assert (output / "README.host.md").read_text() == "The host's card."
    assert "adapted to" in (output / "README.md").read_text()


def assert_survivors_keep_their_rows(model, output, names):
    old_ids, new_ids = (hosts.engine_of(folder).get_vocab() for folder in (model, output))
    stayed = sorted(old_ids.keys() & new_ids.keys())
    old, new = weights(model), weights(output)
    assert len(stayed) > 500
    assert old.keys() == new.keys()
    for name in old:
        before, after = (
            tensors[name][[ids[token] for token in stayed] if name in names else ...]
            for tensors, ids in ((old, old_ids), (new, new_ids))
        )
        assert before.tobytes() == after.tobytes()


GROWN = {"size": 1200, "prune": {}}
SHRUNK = {"size": 692, "prune": {"keep": {"Han": 0, "Greek": 0}}, "donor": {"tokens": 40}}


def logits(model, folder, tokens, of):
    """A loaded model's logits, with tokens named by their spelling in `folder`'s tokenizer."""
    import torch

    ids = hosts.engine_of(folder).get_vocab()
    with torch.no_grad():
        found = model(input_ids=torch.tensor([[ids[token] for token in tokens]])).logits[0]
    return found[:, [ids[token] for token in of]]


def survivors(host, result):
    old, new = (hosts.engine_of(folder).get_vocab() for folder in (host, result))
    return sorted(old.keys() & new.keys(), key=old.get)


def changed_rows(first, second):
    from safetensors.torch import load_file as load_torch

    old, new = (load_torch(folder / "model.safetensors") for folder in (first, second))
    rows = {
        name: (old[name] != new[name]).reshape(len(old[name]), -1).any(1).nonzero() for name in old
    }
    return {name: found.flatten().tolist() for name, found in rows.items() if len(found)}
