"""`heal --layers`, on chats, and what the rest of the family gets of it."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import hosts, text
from support.models import SHRUNK, changed_rows, new_pieces, noise, read, weights

import tokengraft
from tokengraft import InputError

MATRICES = ("model.embed_tokens.weight", "lm_head.weight")
LAYER = "model.layers.1.mlp.up_proj.weight"
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}"
    "<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant: {% endif %}"
)


@pytest.fixture
def embed(tiny_model, recipe, tmp_path):
    def make(tied=True, keys=None, template=TEMPLATE, **settings):
        model = tiny_model(tied, **settings)
        config = read(model, "tokenizer_config.json") | {"chat_template": template}
        (model / "tokenizer_config.json").write_text(json.dumps(config))
        return tokengraft.adapt(recipe(host=model, model=model, **keys or {})).output

    return make


@pytest.fixture
def lessons(monkeypatch):
    """The texts that are trained on, or held out."""
    from tokengraft.model.healing.batches import Batcher

    seen, make = [], Batcher.lessons
    monkeypatch.setattr(Batcher, "lessons", lambda b, t, n: seen.extend(t) or make(b, t, n))
    return seen


@pytest.mark.parametrize(("tied", "keys"), [(True, None), (False, SHRUNK)])
def test_the_layers_change_in_low_rank_and_surviving_rows_stay(embed, corpus, tmp_path, tied, keys):
    embedded = embed(tied, keys)
    report = tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=3000, layers=True)
    changed = changed_rows(embedded, report.output)
    for name in MATRICES[: 2 - tied]:
        assert changed.pop(name) == list(new_pieces(embedded))
    assert len(changed) == report.layers == 14
    assert all(name.endswith("_proj.weight") for name in changed)
    change = weights(report.output)[LAYER] - weights(embedded)[LAYER]
    assert np.linalg.matrix_rank(change, tol=1e-6) == 16
    assert report.held_out_saved == pytest.approx(report.held_out_after, abs=1e-3)
    assert report.own_text_after.keys() == {"English", "code", "the corpus's language"}
    assert "low-rank change of 14 matrices" in (report.output / "README.md").read_text()
    assert str(tmp_path) not in (report.output / "embedding.json").read_text()


def test_a_model_that_only_shrank_learns_to_spell_its_pruned_tokens(embed, tmp_path):
    shrunk = embed(keys=SHRUNK | {"donors": [], "size": 652})
    greek = {"text": "\n".join(text.lines(text.GREEK, 200))}
    with pytest.raises(InputError, match="add --layers"):
        tokengraft.heal(shrunk, greek, tmp_path / "healed", tokens=3000)
    report = tokengraft.heal(shrunk, greek, tmp_path / "healed", tokens=3000, layers=True)
    assert report.held_out_after < report.held_out_before
    assert report.layers and MATRICES[0] not in changed_rows(shrunk, report.output)


def test_the_state_of_a_texts_first_token_stays_as_it_was(embed, corpus, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    embedded = embed()
    healed = tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=3000, layers=True).output
    tokenizer = AutoTokenizer.from_pretrained(embedded)
    ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode("a", add_special_tokens=False)]])
    before, after = (
        AutoModelForCausalLM.from_pretrained(x).model(ids)[0] for x in (embedded, healed)
    )
    at_first, at_next = (after - before)[0, :2].abs().amax(1)
    assert at_first < 1e-4 and at_next > 1e-2


def test_a_passages_first_token_is_not_taught_as_the_start_of_a_text(
    embed, corpus, tmp_path, monkeypatch
):
    from tokengraft.model.healing import student

    taught, nats = [], student.next_token_nats
    monkeypatch.setattr(
        student,
        "next_token_nats",
        lambda x, batch: taught.extend(batch.is_written) or nats(x, batch),
    )
    tokengraft.heal(embed(), corpus, tmp_path / "healed", tokens=1000)
    assert not any(row[0] for row in taught)
    assert any(row[1] for row in taught)


def test_the_family_gets_the_change_of_the_layers(embed, corpus, tmp_path):
    embedded = embed()
    job = {"sources": corpus, "tokens": 1200, "layers": True, "loss": "next-token"}
    once = tokengraft.heal(embedded, output=tmp_path / "once", **job).output
    twice = tokengraft.heal(once, output=tmp_path / "twice", **job).output
    tuned = shutil.copytree(tmp_path / "model", tmp_path / "tuned")
    tensors = weights(tuned)
    tensors[LAYER] += 0.01 * noise(*tensors[LAYER].shape)
    save_file(tensors, tuned / "model.safetensors", {"format": "pt"})

    report = tokengraft.embed(tuned, twice, tmp_path / "carried")
    change = weights(twice)[LAYER] - weights(embedded)[LAYER]
    assert report.carried_layers == 14 and np.abs(change).max() > 1e-4
    assert np.allclose(weights(report.output)[LAYER] - tensors[LAYER], change, atol=1e-6)
    plain = tokengraft.embed(tuned, twice, tmp_path / "plain", carry=False).output
    assert (weights(plain)[LAYER] == tensors[LAYER]).all()

    del tensors[LAYER]
    save_file(tensors, tuned / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"healed with --layers.*up_proj"):
        tokengraft.embed(tuned, twice, tmp_path / "refused")


def test_a_change_under_the_step_of_bfloat16_is_kept_on_average(tiny_model):
    import torch
    from safetensors.torch import load_file

    from tokengraft.model.layer_changes import merge_layer_changes

    model = tiny_model(dtype="bfloat16")
    before = load_file(model / "model.safetensors")[LAYER].clone()
    factors = (np.full((48, 1), 0.01, np.float32), np.full((1, 32), 0.01, np.float32))
    merge_layer_changes(model, {LAYER: factors})
    change = load_file(model / "model.safetensors")[LAYER].float() - before.float()
    assert change[before.abs() > 0.0625].mean() == pytest.approx(1e-4, rel=0.4)
    assert ((before + torch.tensor(1e-4)) == before)[before.abs() > 0.0625].all()


def test_layers_that_peft_cannot_wrap_are_refused_before_training(
    embed, corpus, tmp_path, monkeypatch
):
    def refuse(*_):
        raise ValueError("Target module is not supported")

    monkeypatch.setattr("peft.inject_adapter_in_model", refuse)
    with pytest.raises(InputError, match=r"PEFT cannot wrap.*not supported.*Drop --layers"):
        tokengraft.heal(embed(), corpus, tmp_path / "healed", tokens=10**9, layers=True)
    assert not list(tmp_path.glob("*healed*"))


@pytest.mark.parametrize("form", ["jsonl", "sharegpt", "parquet", "objects"])
def test_conversations_go_through_the_template(embed, tmp_path, lessons, form):
    pairs = [(line[:20], line[20:60].strip()) for line in text.lines(text.CYRILLIC, 40)]
    chats = [
        {"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]}
        for q, a in pairs
    ]
    chats[5]["messages"].append({"role": "tool", "content": "42"})
    if form == "sharegpt":
        names = {"user": "human", "assistant": "gpt", "tool": "observation"}
        turns = [
            [{"from": names[m["role"]], "value": m["content"]} for m in c["messages"]]
            for c in chats
        ]
        chats = [{"conversations": each} for each in turns]
    source = text.write(tmp_path / "chats.jsonl", map(json.dumps, chats))
    if form == "parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.Table.from_pylist(chats), source := tmp_path / "chats.parquet")
    if form == "objects":
        source = {"texts": iter(chats)}

    report = tokengraft.heal(embed(), source, tmp_path / "healed", tokens=4000)
    prompts = {each.text: each.text[: each.prompt] for each in lessons}
    for question, answer in pairs[6:]:
        asked = f"<s>user: {question}</s><s>assistant: "
        assert prompts[f"{asked}{answer}</s>"] == asked
    assert any("read as plain text" in w and "no tools" in w for w in report.warnings)
    assert report.repeats > 0
    assert any(f"read {report.repeats + 1} times" in warning for warning in report.warnings)


def test_a_chat_model_with_plain_text_alone_writes_its_own_chats(embed, corpus, tmp_path, lessons):
    embedded = embed()
    tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=6000, layers=True)
    chats = [each.text for each in lessons if each.is_chat]
    assert all(chat.startswith("<s>user: ") and "</s><s>assistant: " in chat for chat in chats)
    requests = [chat.removeprefix("<s>user: ") for chat in chats]
    assert any(request[0].lower() in text.CYRILLIC for request in requests)
    assert any(request.startswith("Write a") for request in requests)

    # Its plain texts are dense in pruned tokens.
    gone = [entry["id"] for entry in read(embedded, "changes.json")["removed"]]
    plain = [x.text for x in lessons if x.prompt == len(x.text) and not x.is_chat]
    ids = np.concatenate(hosts.ids_of(tmp_path / "model", plain))
    assert np.isin(ids, gone).mean() > 0.1
    assert len(np.intersect1d(ids, gone)) > len(gone) / 2


def test_a_long_system_prompt_leaves_its_own_chats_room(embed, corpus, tmp_path, lessons):
    embedded = embed(template="<s>system: " + "Be kind. " * 200 + "</s>" + TEMPLATE)
    report = tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=2000)
    assert all(loss > 1 for loss in report.own_text_before.values())
    chats = [each.text for each in lessons if each.is_chat]
    assert chats and all(x.startswith("<s>system: Be") and "</s><s>user: " in x for x in chats)


def test_many_rows_are_computed_in_blocks_to_the_same_end(embed, corpus, tmp_path, monkeypatch):
    embedded = embed()
    whole = tokengraft.heal(embedded, corpus, tmp_path / "whole", tokens=1500)
    monkeypatch.setattr("tokengraft.model.healing.rows._BLOCK_ON_A_CPU", 30)
    blocks = tokengraft.heal(embedded, corpus, tmp_path / "blocks", tokens=1500)
    assert whole.losses and whole.rows > 90
    ours, theirs = (weights(report.output)[MATRICES[0]] for report in (blocks, whole))
    assert np.abs(ours - theirs).max() < 1e-4


@pytest.mark.parametrize("in_recipe", [False, True])
def test_training_that_harms_the_models_own_text_is_held_back(
    embed, recipe, corpus, tmp_path, monkeypatch, lessons, in_recipe
):
    embedded, output = embed(), tmp_path / "healed"
    monkeypatch.setattr("tokengraft.model.healing.own_text._NATURAL_SHARE_WITH_LAYERS", 1e-9)
    monkeypatch.setattr("tokengraft.model.healing.own_text._PRUNED_SHARE", 0)
    job = {"tokens": 12_000, "layers": True, "learning_rate": 10}

    def heal(**more):
        if not in_recipe:
            return tokengraft.heal(embedded, corpus, output, **job, **more)
        model = tmp_path / "model"
        return tokengraft.adapt(recipe(host=model, model=model, heal=job | more), output).heal

    report = heal()
    assert any("worse on its own text" in w and "not kept" in w for w in report.warnings)
    assert report.held_back and not changed_rows(embedded, output)
    assert not (output / "healing").exists()

    texts = len(lessons)
    accepted = heal(accept_harm=True)
    assert len(lessons) - texts < texts / 2  # the held-out ones alone
    assert (accepted.steps, accepted.held_back) == (report.steps, False)
    assert accepted.held_out_saved < accepted.held_out_before
    assert LAYER in changed_rows(embedded, output)
    assert not list(tmp_path.glob(".*.safetensors"))


def test_the_losses_reach_tensorboard(embed, corpus, tmp_path):
    from support import outside

    outside.module("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    embedded = embed()
    with pytest.raises(InputError, match="no tracker that is installed"):
        tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=9, report_to="abacus")
    report = tokengraft.heal(
        embedded, corpus, tmp_path / "healed", tokens=1500, report_to="tensorboard"
    )
    events = EventAccumulator(str(tmp_path / "healed-logs" / "tokengraft")).Reload()
    assert events.Scalars("loss")[-1].step == report.steps
    assert events.Scalars("held_out/corpus")[-1].value == pytest.approx(
        report.held_out_after, abs=1e-3
    )


def test_the_callers_random_numbers_are_left_alone(embed, corpus, tmp_path):
    import torch

    embedded = embed()
    before = torch.get_rng_state()
    tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=400, layers=True)
    assert torch.get_rng_state().equal(before)


PHRASES = {"phrases": 0.5, "widen": True}


@pytest.mark.parametrize(
    ("kind", "donor", "grafts"),
    [("fallback", {}, 1), ("unigram", {}, 1), ("bytes", PHRASES, 1), ("bytes", {"tokens": 50}, 2)],
    ids=["byte fallback", "unigram", "widened", "second graft"],
)
def test_other_hosts_and_grafts(
    tiny_model, small_host, recipe, corpus, tmp_path, kind, donor, grafts
):
    model = tiny_model(vocab_size=hosts.engine_of(small_host(kind)).get_vocab_size())
    shutil.copy(small_host(kind) / "tokenizer.json", model)
    for number in range(grafts):
        keys = recipe(donor=donor, host=model, model=model, heal={"tokens": 1500, "layers": True})
        report = tokengraft.adapt(keys, tmp_path / f"graft{number}")
        model = report.output
        assert report.heal.layers and report.heal.held_out_after < report.heal.held_out_before
    assert weights(model / "healing")[f"{LAYER}/left"].shape == (48, 16)
