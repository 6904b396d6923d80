"""`heal` and `compare --models`, on tiny models of every kind."""

import shutil
from contextlib import nullcontext

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import hosts, outside, text
from support.models import (
    GROWN,
    SHRUNK,
    assert_survivors_keep_their_rows,
    assert_whole,
    changed_rows,
    furnished,
    new_pieces,
    noise,
    read,
    weights,
)

import tokengraft
from tokengraft import InputError
from tokengraft.progress import Progress


@pytest.fixture
def adapted(recipe):
    return tokengraft.adapt(recipe()).output


@pytest.mark.parametrize(
    ("tied", "family"), [(True, "Llama"), (False, "Llama"), (True, "Gemma3Text")]
)
def test_heal_lowers_the_loss_through_the_new_rows_alone(
    tiny_model, adapted, corpus, tmp_path, tied, family
):
    embedded = tokengraft.embed(
        tiny_model(tied, family=family), adapted, tmp_path / "embedded"
    ).output
    healed = tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=8000).output
    matrices = ["model.embed_tokens.weight"] + ([] if tied else ["lm_head.weight"])
    assert changed_rows(embedded, healed) == {name: list(new_pieces(adapted)) for name in matrices}
    held_out = {"text": "\n".join(text.lines(text.CYRILLIC, 20, seed=8))}
    before, after = tokengraft.compare([embedded, healed], text=[held_out], models=True).models
    assert after.bits_per_byte < 0.97 * before.bits_per_byte
    assert after.characters_per_second > 0


@pytest.mark.parametrize("keys", [GROWN, SHRUNK], ids=["grown", "shrunk"])
@pytest.mark.parametrize(("tied", "family"), [(True, "Qwen3"), (False, "Llama")])
def test_a_model_of_another_size_generates_and_heals(
    tiny_model, recipe, corpus, tmp_path, tied, family, keys
):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = tiny_model(tied, family=family)
    adapted = tokengraft.adapt(recipe(host=str(model), **keys)).output
    embedded = tokengraft.embed(model, adapted, tmp_path / "embedded").output
    healed = tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=2000).output
    for folder in (embedded, healed):
        assert_survivors_keep_their_rows(
            model, folder, ["model.embed_tokens.weight", "lm_head.weight"]
        )
    loaded = AutoModelForCausalLM.from_pretrained(embedded)
    prompt = AutoTokenizer.from_pretrained(embedded)("оан", return_tensors="pt").input_ids
    generated = loaded.generate(prompt, min_new_tokens=3, max_new_tokens=3)
    assert (loaded.config.vocab_size, generated.shape[1]) == (keys["size"], prompt.shape[1] + 3)
    assert changed_rows(embedded, healed)["model.embed_tokens.weight"] == list(new_pieces(adapted))
    held_out = {"text": "\n".join(text.lines(text.CYRILLIC, 3, seed=8))}
    scores = tokengraft.compare([embedded, healed], text=[held_out], models=True).models
    assert scores[0].bits_per_byte != scores[1].bits_per_byte


def test_heal_keeps_the_model_whole_and_counts_unseen_rows(tiny_model, adapted, tmp_path):
    model = furnished(tiny_model())
    embedded = tokengraft.embed(model, adapted, tmp_path / "embedded").output
    line = text.lines(text.CYRILLIC, 1)[0]
    report = tokengraft.heal(
        embedded, {"text": line}, tmp_path / "healed", tokens=9, loss="next-token"
    )
    assert_whole(report.output, model)
    unseen = len(new_pieces(adapted).keys() - set(hosts.ids_of(adapted, [line.strip()])[0]))
    assert report.unseen_rows == unseen > 0
    assert any(f"{unseen} of the 100 new rows saw no" in warning for warning in report.warnings)
    card = (report.output / "README.md").read_text()
    assert "`tokengraft embed` set 100 rows" in card
    assert "`tokengraft heal` trained the 100 new rows" in card
    assert "needs new rows" not in card


def test_heal_trains_against_no_head_that_was_made_up(tiny_model, adapted, corpus, tmp_path):
    embedded = tokengraft.embed(tiny_model(tied=False), adapted, tmp_path / "embedded").output
    headless = weights(embedded)
    del headless["lm_head.weight"]
    for extra, message in (
        ({}, r"no weights for lm_head\.weight"),
        ({"embeddings.token_type_embeddings.weight": noise(2, 32)}, "not a causal language model"),
    ):
        save_file(headless | extra, embedded / "model.safetensors")
        with pytest.raises(InputError, match=message):
            tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=9, loss="next-token")


@pytest.mark.parametrize(("step", "keys"), [(4, {"layers": True}), (9, {})])
def test_an_interrupted_heal_resumes_to_the_same_weights(
    tiny_model, adapted, corpus, tmp_path, step, keys
):
    embedded = tokengraft.embed(tiny_model(), adapted, tmp_path / "embedded").output
    assert_resumes(embedded, corpus, tmp_path, step, keys)


def assert_resumes(embedded, corpus, tmp_path, step, keys):
    class Interrupts(Progress):
        def show(self, name, total):
            calls = []

            def advance(amount):
                calls.append(amount)
                if name == "heal" and len(calls) == step:
                    raise KeyboardInterrupt

            return nullcontext(advance)

    with pytest.raises(KeyboardInterrupt):
        tokengraft.heal(
            embedded, corpus, tmp_path / "resumed", tokens=4000, **keys, progress=Interrupts()
        )
    assert not (tmp_path / "resumed").exists()
    resumed, straight = (
        tokengraft.heal(embedded, corpus, tmp_path / n, tokens=4000, **keys)
        for n in ("resumed", "straight")
    )
    assert resumed.warnings[0].startswith("Resumed")
    assert resumed.warnings[1:] == straight.warnings
    assert not changed_rows(resumed.output, straight.output)
    assert not list(tmp_path.glob(".*"))


def test_one_recipe_does_it_all(tiny_model, recipe):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = tiny_model()
    report = tokengraft.adapt(
        recipe(host=model, model=model, heal={"minutes": 0.005, "loss": "next-token"})
    )
    assert report.heal.steps > 0
    assert "`tokengraft heal` trained the 100 new rows" in (report.output / "README.md").read_text()
    assert set(report.heal.warnings) <= set(report.warnings)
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


HELD_OUT = text.lines(text.CYRILLIC, 12, seed=8)


def opened(folder, auto="AutoModel"):
    import transformers

    model, loading = getattr(transformers, auto).from_pretrained(folder, output_loading_info=True)
    assert not loading["missing_keys"]
    return model


def other_model(small_host, tmp_path, name, model_class, **settings):
    torch = outside.module("torch")
    import transformers

    torch.manual_seed(0)
    folder = shutil.copytree(small_host("bytes"), tmp_path / "model")
    config = getattr(transformers, f"{name}Config")(**settings)
    getattr(transformers, name + model_class)(config).save_pretrained(folder)
    return folder


SIZES = {"vocab_size": 1104, "hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}


def test_an_interrupted_encoder_resumes_to_the_same_weights(small_host, adapted, corpus, tmp_path):
    model = other_model(small_host, tmp_path, "Bert", "Model", **SIZES, num_hidden_layers=2)
    embedded = tokengraft.embed(model, adapted, tmp_path / "embedded").output
    assert_resumes(embedded, corpus, tmp_path, 6, {})


@pytest.mark.parametrize("model_class", ["Model", "ForMaskedLM"])
def test_an_encoder_is_drawn_to_its_host(small_host, adapted, corpus, tmp_path, model_class):
    model = other_model(small_host, tmp_path, "Bert", model_class, **SIZES, num_hidden_layers=2)
    embedded = tokengraft.embed(model, adapted, tmp_path / "embedded").output
    report = tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=8000)
    assert report.losses == ["distil"]
    assert list(changed_rows(embedded, report.output).values()) == [list(new_pieces(adapted))]
    texts = [text.write(tmp_path / name, HELD_OUT) for name in ("a.txt", "b.txt")]
    scores = tokengraft.compare([model, embedded, report.output], text=texts, models=True).encoders
    host, before, after = scores[::2]
    assert pytest.approx(host.cosine) == 1 and host.cosine > after.cosine > before.cosine
    assert (after.found, after.found_in) == (1, "b.txt")
    for keys, message in (
        ({"loss": "next-token"}, "Use --loss distil"),
        ({"layers": True}, "is for causal"),
    ):
        with pytest.raises(InputError, match=message):
            tokengraft.heal(embedded, corpus, tmp_path / "refused", tokens=9, **keys)


SEQUENCE_MODELS = {
    "T5": {"d_model": 32, "d_ff": 48, "d_kv": 16, "num_layers": 2, "num_heads": 2},
    "Whisper": {
        **{
            f"{side}_{key}": n
            for side in ("encoder", "decoder")
            for key, n in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 48))
        },
        **{"d_model": 32, "max_source_positions": 32, "max_target_positions": 64},
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 2),
        "begin_suppress_tokens": None,
    },
}


@pytest.mark.parametrize("name", SEQUENCE_MODELS)
@pytest.mark.parametrize("loss", ["auto", "next-token"])
def test_an_encoder_decoder_heals(small_host, adapted, corpus, tmp_path, name, loss):
    settings = SEQUENCE_MODELS[name] | {"vocab_size": 1104, "decoder_start_token_id": 1}
    model = other_model(small_host, tmp_path, name, "ForConditionalGeneration", **settings)
    embedded = tokengraft.embed(model, adapted, tmp_path / "embedded").output
    report = tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=5000, loss=loss)
    assert report.held_out_after < report.held_out_before
    assert list(changed_rows(embedded, report.output).values()) == [list(new_pieces(adapted))]
    opened(report.output)


def test_distilling_draws_a_causal_model_to_its_host(tiny_model, adapted, corpus, tmp_path):
    """By transformers alone: the probability that each gives to whole lines."""
    import torch

    model = tiny_model(tied=False)
    embedded = tokengraft.embed(model, adapted, tmp_path / "embedded").output
    job = {"tokens": 6000, "loss": "distil"}
    healed = tokengraft.heal(embedded, corpus, tmp_path / "healed", **job).output

    @torch.no_grad()
    def nats(folder):
        network = opened(folder, "AutoModelForCausalLM")
        lines = [torch.tensor([[1, *ids]]) for ids in hosts.ids_of(folder, HELD_OUT)]
        return np.array([network(x, labels=x).loss.item() * (x.shape[1] - 1) for x in lines])

    before, after = (np.abs(nats(folder) - nats(model)).mean() for folder in (embedded, healed))
    assert after < 0.7 * before


@pytest.mark.parametrize("family", ["Gemma2", "Cohere", "Phi"])
def test_a_head_that_is_capped_scaled_or_biased(tiny_model, adapted, corpus, tmp_path, family):
    settings = {"Gemma2": {"final_logit_softcapping": 2.0}, "Cohere": {"eos_token_id": 2}}
    model = tiny_model(family=family, **settings.get(family, {}))
    tensors = {k: noise(*v.shape) if k == "lm_head.bias" else v for k, v in weights(model).items()}
    save_file(tensors, model / "model.safetensors", {"format": "pt"})
    embedded = tokengraft.embed(model, adapted, tmp_path / "embedded").output
    report = tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=1500)
    assert report.held_out_after < report.held_out_before
    assert report.held_out_saved == pytest.approx(report.held_out_after, abs=2e-4)


def test_little_memory_changes_nothing_that_is_learned(
    tiny_model, adapted, corpus, tmp_path, monkeypatch
):
    from tokengraft.model.healing import memory
    from tokengraft.model.running import loading

    embedded = tokengraft.embed(tiny_model(dtype="bfloat16"), adapted, tmp_path / "embedded").output
    monkeypatch.setattr(loading, "_has_fast_bfloat16", lambda _: False)
    job = {"tokens": 2000, "length": 64, "layers": True}
    roomy = tokengraft.heal(embedded, corpus, tmp_path / "roomy", **job)
    monkeypatch.setattr(loading, "_SMALL_BYTES", 0)
    monkeypatch.setattr(memory, "_CPU_BYTES", 100_000)
    lean = tokengraft.heal(embedded, corpus, tmp_path / "lean", **job)
    assert (lean.steps, lean.tokens) == (roomy.steps, roomy.tokens)
    assert lean.held_out_before == pytest.approx(roomy.held_out_before, abs=2e-4)
    assert lean.held_out_after == pytest.approx(roomy.held_out_after, abs=2e-3)


def test_a_model_with_a_vision_tower_heals_its_text_part(small_host, adapted, corpus, tmp_path):
    words = SIZES | {"num_hidden_layers": 2, "num_key_value_heads": 2, "head_dim": 16}
    sight = {
        "hidden_size": 64,
        "intermediate_size": 256,
        "num_attention_heads": 2,
        "num_hidden_layers": 3,
    }
    settings = {"text_config": words, "vision_config": sight | {"image_size": 16, "patch_size": 8}}
    marks = {"image_token_index": 1101, "boi_token_index": 1102, "eoi_token_index": 1103}
    model = other_model(
        small_host,
        tmp_path,
        "Gemma3",
        "ForConditionalGeneration",
        **settings,
        **marks,
        mm_tokens_per_image=4,
    )
    embedded = tokengraft.embed(model, adapted, tmp_path / "embedded").output
    healed = tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=3000).output
    assert list(changed_rows(embedded, healed).values()) == [list(new_pieces(adapted))]
    loaded = opened(healed, "AutoModelForImageTextToText")
    assert loaded.lm_head.weight is loaded.get_input_embeddings().weight


def test_training_that_does_no_good_is_not_kept(tiny_model, adapted, corpus, tmp_path):
    embedded = tokengraft.embed(tiny_model(), adapted, tmp_path / "embedded").output
    job = {"tokens": 1500, "learning_rate": 3000}
    wild = tokengraft.heal(embedded, corpus, tmp_path / "wild", **job)
    assert (wild.losses, changed_rows(embedded, wild.output)) == ([], {})
    assert any("did no good" in w and "not kept" in w for w in wild.warnings)
    assert not wild.held_back and not list(tmp_path.glob(".*.safetensors"))
    forced = tokengraft.heal(embedded, corpus, tmp_path / "forced", **job, loss="next-token")
    assert any("did no good" in w and "It is kept" in w for w in forced.warnings)
    assert changed_rows(embedded, forced.output)


def test_a_wipe_takes_the_teacher_and_host_brings_it_back(tiny_model, recipe, tmp_path):
    model, greek = (
        tiny_model(tied=False),
        {"text": "\n".join(text.lines(text.GREEK, 300, lexicon=900))},
    )
    donor = {"scripts": "Greek", "corpus": [greek], "tokens": None}
    adapted = tokengraft.adapt(recipe(donor=donor, prune={"keep": {"Greek": 0}})).output
    embedded = tokengraft.embed(model, adapted, tmp_path / "embedded").output
    changes = read(embedded, "changes.json")
    gone = {entry["id"] for entry in changes["removed"]}
    orphans = [
        hosts.engine_of(adapted).decode([e["id"]])
        for e in changes["added"]
        if gone & {*e["pieces"]}
    ]
    source = {"text": "\n".join(f"{word} {n}" for n in range(5) for word in orphans)}
    found = tokengraft.heal(embedded, source, tmp_path / "found", tokens=9, loss="distil")
    assert not any("--host" in warning for warning in found.warnings)
    model = model.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="with --host"):
        tokengraft.heal(embedded, source, tmp_path / "healed", tokens=9, loss="distil")
    alone = tokengraft.heal(embedded, source, tmp_path / "alone", tokens=9)
    assert "with --host" in alone.warnings[0]
    with pytest.raises(InputError, match="has another tokenizer"):
        tokengraft.heal(embedded, source, tmp_path / "healed", tokens=9, host=embedded)
    tuned = shutil.copytree(model, tmp_path / "tuned")
    save_file({k: 2 * v for k, v in weights(model).items()}, tuned / "model.safetensors")
    with pytest.raises(InputError, match="has other weights"):
        tokengraft.heal(embedded, source, tmp_path / "healed", tokens=9, host=tuned)
    taught = tokengraft.heal(
        embedded, source, tmp_path / "healed", tokens=3000, loss="distil", host=model
    )
    assert taught.last_loss < taught.first_loss


def test_out_of_memory_keeps_the_tokenizer_and_the_embedded_model(
    tiny_model, recipe, tmp_path, monkeypatch
):
    import torch

    from tokengraft.model.healing import student

    def run_out(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(student.Student, "forward", run_out)
    model = tiny_model()
    with pytest.raises(InputError, match=r"Out of memory on cpu.*embedded model are in"):
        tokengraft.adapt(recipe(host=model, model=model, heal={"tokens": 500}))
    assert changed_rows(model, tmp_path / "out") == {
        "model.embed_tokens.weight": list(new_pieces(tmp_path / "out"))
    }


@pytest.mark.parametrize(
    "place",
    [
        "healing.student.Student.forward",
        "running.lookups.Tokens.with_replacements",  # which transformers calls
        "layout.built._role",
    ],
)
def test_a_bug_of_ours_is_not_blamed_on_the_model(
    tiny_model, adapted, corpus, tmp_path, monkeypatch, place
):
    def planted(*_):
        raise TypeError("planted: out of memory")

    embedded = tokengraft.embed(tiny_model(), adapted, tmp_path / "embedded").output
    monkeypatch.setattr(f"tokengraft.model.{place}", planted)
    with pytest.raises(TypeError, match="planted"):
        tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=500)


def test_a_model_that_fails_untouched_is_refused(tiny_model, adapted, corpus, tmp_path):
    model = tiny_model(num_attention_heads=4, num_key_value_heads=3)
    embedded = tokengraft.embed(model, adapted, tmp_path / "embedded").output
    with pytest.raises(InputError, match=r"\(llama\) cannot be run here: it fails on text alone"):
        tokengraft.heal(embedded, corpus, tmp_path / "healed", tokens=500)


def test_compare_measures_what_the_model_writes(tiny_model, adapted, tmp_path):
    model = tiny_model()
    embedded = tokengraft.embed(model, adapted, tmp_path / "embedded").output
    never, always = (
        tokengraft.compare(
            [model, embedded],
            text=[{"text": "\n".join(HELD_OUT)}],
            models=True,
            new_token_bias=bias,
        ).models[1]
        for bias in (-99, 99)
    )
    assert (never.new_token_share, always.new_token_share) == (0, 1)
    assert never.saving_realised < 0.5 < always.saving_realised
    assert never.bits_per_byte == always.bits_per_byte
