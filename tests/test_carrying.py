"""`embed` on a healed model: its family gets the healing, and each member keeps what is its own."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import hosts, text
from support.models import (
    GROWN,
    SHRUNK,
    fill,
    logits,
    new_pieces,
    noise,
    read,
    survivors,
    untie,
    weights,
)

import tokengraft
from tokengraft import InputError

EMBEDDING = "model.embed_tokens.weight"
HELD_OUT = {"text": "\n".join(text.lines(text.CYRILLIC, 12, seed=8))}
SIZES = {"same": {}, "grown": GROWN, "shrunk": SHRUNK}


def fine_tune(model, folder, strength=0.02):
    shutil.copytree(model, folder)
    tensors = {name: t + strength * noise(*t.shape) for name, t in weights(model).items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def heal(recipe, model, keys, **healing):
    healing = {"tokens": 6000, "loss": "next-token", **healing}
    return tokengraft.adapt(recipe(host=str(model), model=str(model), heal=healing, **keys)).output


def assert_survivors_keep_their_logits(model, output):
    from transformers import AutoModelForCausalLM

    kept = survivors(model, output)
    before, after = (
        logits(AutoModelForCausalLM.from_pretrained(f), f, kept[-20:], kept)
        for f in (model, output)
    )
    assert np.allclose(before, after, atol=1e-4)


@pytest.mark.parametrize(
    ("tied", "untied", "size"),
    [(True, False, "same"), (False, False, "grown"), (True, True, "shrunk"), (True, True, "same")],
)
def test_a_fine_tune_gets_the_healing(tiny_model, recipe, tmp_path, tied, untied, size):
    base = tiny_model(tied)
    healed, tuned = heal(recipe, base, SIZES[size]), fine_tune(base, tmp_path / "tuned")
    if untied:
        untie(healed)
    report = tokengraft.embed(tuned, healed, tmp_path / "carried")
    plain = tokengraft.embed(tuned, healed, tmp_path / "plain", carry=False).output
    assert (report.carried_from, report.untied) == (str(healed), untied)
    assert_survivors_keep_their_logits(tuned, report.output)
    scores = tokengraft.compare([plain, report.output, healed], text=[HELD_OUT], models=True).models
    embedded, carried, goal = (score.bits_per_byte for score in scores)
    assert embedded - carried > 0.7 * (embedded - goal) > 0

    back = weights(tokengraft.embed(base, healed, tmp_path / "back").output)
    assert all(np.allclose(back[name], rows, atol=1e-6) for name, rows in weights(healed).items())


def test_heal_goes_on_from_there_and_survivors_that_were_trained_follow(
    tiny_model, recipe, corpus, tmp_path
):
    base = tiny_model()
    healed, trained = heal(recipe, base, {}), [300, 301]
    tensors = weights(healed)
    tensors[EMBEDDING][trained] += 0.1  # as `heal --rows script` of 0.3.0 left them
    save_file(tensors, healed / "model.safetensors", {"format": "pt"})
    fill(
        healed,
        {"embedding.json": read(healed, "embedding.json") | {"healed_survivor_ids": trained}},
    )
    carried = tokengraft.embed(
        fine_tune(base, tmp_path / "tuned"), healed, tmp_path / "carried"
    ).output
    assert read(carried, "embedding.json")["healed_survivor_ids"] == trained
    assert np.allclose(*(weights(f)[EMBEDDING][trained] for f in (healed, carried)), atol=0.02)
    further = tokengraft.heal(carried, corpus, tmp_path / "further", tokens=3000)
    assert further.held_out_after <= further.held_out_before


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("healed_one", ["base", "chat"])
def test_each_member_keeps_its_added_tokens_and_template(
    tiny_model, recipe, tmp_path, size, healed_one
):
    from transformers import AutoTokenizer

    base = tiny_model()
    chat = fine_tune(base, tmp_path / "chat")
    hosts.save(hosts.with_placeholders(hosts.spec_of(base), 2), chat)
    config = read(chat, "tokenizer_config.json") | {
        "chat_template": "<unused1>{{ messages[0].content }}"
    }
    (chat / "tokenizer_config.json").write_text(json.dumps(config))
    source, member = (base, chat) if healed_one == "base" else (chat, base)
    keys = SIZES[size] | (
        {"size": SIZES[size]["size"] + 2} if SIZES[size] and source is chat else {}
    )
    healed = heal(recipe, source, keys, tokens=500)
    output = tokengraft.embed(member, healed, tmp_path / "carried").output

    before, after = (AutoTokenizer.from_pretrained(folder) for folder in (member, output))
    assert after.chat_template == before.chat_template
    assert after.get_added_vocab().keys() == before.get_added_vocab().keys()
    assert size == "shrunk" or after.get_added_vocab() == before.get_added_vocab()
    line = HELD_OUT["text"]
    assert after.tokenize(line) == AutoTokenizer.from_pretrained(healed).tokenize(line)
    assert len(new_pieces(output)) == len(new_pieces(healed))
    assert_survivors_keep_their_logits(member, output)


def test_another_family_is_refused(tiny_model, recipe, small_host, tmp_path):
    base = tiny_model()
    healed = heal(recipe, base, {}, tokens=500)
    unlike, narrow, foreign = (
        fine_tune(base, tmp_path / n, 2) for n in ("unlike", "narrow", "foreign")
    )
    (narrow / "config.json").unlink()
    save_file({EMBEDDING: noise(1104, 8)}, narrow / "model.safetensors")
    hosts.save(hosts.train_host("bytes", seed=1), foreign)
    for model, reason in (
        (unlike, "too unlike"),
        (narrow, "8 wide"),
        (foreign, "nor of its family"),
    ):
        with pytest.raises(InputError, match=reason):
            tokengraft.embed(model, healed, tmp_path / "carried")
        assert not (tmp_path / "carried").exists()
