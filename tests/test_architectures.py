"""One model of each kind of layout: its rows are right, or it is refused with the reason."""

import json
import shutil

import pytest
from support import architectures, hosts, outside, text
from support.models import read, untie

import tokengraft
from tokengraft import CheckError, InputError

LAYOUTS = {
    "gemma4_text": "a second input table",
    "t5gemma": "an encoder and a decoder with tables of their own",
    "deepseek_v4": "a table of integers",
    "mllama": "more input rows than logits",
    "rwkv": "weights that are rescaled in place",
    "voxtral": "the text side of a speech model",
    "qwen2_vl": "ids of images in the config",
    "bamba": "a hybrid, with an infinite number in its config",
    "recurrent_gemma": "a cache that its modules hold",
    "bert": "a bias on the head",
    "inkling2_text": "a normalised embedding",
}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    outside.module("torch")
    folder = tmp_path_factory.mktemp("architectures")
    architectures.prepare(folder)
    return folder


def built(model_type, work, tmp_path, dtype="float32"):
    if model_type not in architectures.model_types():
        outside.lacking(f"this transformers has no {model_type}")
    return architectures.build(model_type, work / "host", tmp_path / "host", dtype)


@pytest.mark.parametrize("model_type", LAYOUTS)
def test_surviving_text_keeps_its_logits_and_every_table_is_trained(model_type, work, tmp_path):
    assert architectures.faults(built(model_type, work, tmp_path), work, tmp_path) == {}


def test_a_padding_row_or_a_whole_table_of_zeros_does_not_stop_learning(work, tmp_path):
    from safetensors.numpy import load_file, save_file

    host = built("gemma3n_text", work, tmp_path)
    tensors = load_file(host.folder / "model.safetensors")
    tensors["model.embed_tokens.weight"][0] = 0
    tensors["model.embed_tokens_per_layer.weight"][:] = 0
    save_file(tensors, host.folder / "model.safetensors", {"format": "pt"})
    embedded = tokengraft.embed(host.folder, work / "same size", tmp_path / "embedded").output
    report = tokengraft.heal(embedded, work / "text.txt", tmp_path / "healed", tokens=1500)
    assert report.held_out_after < report.held_out_before - 0.01


def test_a_model_whose_gradients_are_never_numbers_is_refused(work, tmp_path):
    from safetensors.numpy import load_file, save_file

    host = built("gemma3n_text", work, tmp_path)
    tensors = load_file(host.folder / "model.safetensors")
    first = json.loads((host.folder / "config.json").read_text())["bos_token_id"]
    tensors["model.embed_tokens.weight"][first] = 0
    save_file(tensors, host.folder / "model.safetensors", {"format": "pt"})
    embedded = tokengraft.embed(host.folder, work / "same size", tmp_path / "embedded").output
    with pytest.raises(InputError, match="not numbers in each of the last 8 steps"):
        tokengraft.heal(embedded, work / "text.txt", tmp_path / "healed", tokens=9000, layers=True)
    assert not (tmp_path / "healed").exists()


def test_a_head_that_predicts_several_streams_is_refused(work, tmp_path):
    found = architectures.faults(built("prophetnet", work, tmp_path), work, tmp_path)
    assert list(found) == ["heal"] and "not one vector for each token" in found["heal"]


@pytest.mark.parametrize("model_type", ["mixtral", "llama4_text", "phimoe", "mamba", "rwkv"])
def test_weights_kept_in_16_bits_compute_as_in_float32(model_type, work, tmp_path, monkeypatch):
    import torch

    from tokengraft.formats.checkpoint import open_checkpoint
    from tokengraft.model.running import halved, loading

    monkeypatch.setattr(loading, "_SMALL_BYTES", 0)
    monkeypatch.setattr(halved, "_BLOCK_VALUES", 7000)  # so that the head is cut into blocks
    monkeypatch.setattr(loading, "_has_fast_bfloat16", lambda _: False)
    host = built(model_type, work, tmp_path, "bfloat16")
    model = loading.load_model(open_checkpoint(host.folder), torch.device("cpu"))
    assert {p.stored.dtype for p in model.parameters() if p.dim() > 1} == {torch.bfloat16}
    ids = torch.arange(300, 320)[None]
    with torch.no_grad():
        ours, theirs = (network(input_ids=ids).logits for network in (model, host.network))
    assert torch.allclose(ours, theirs, atol=1e-3)

    embedded = tokengraft.embed(host.folder, work / "same size", tmp_path / "embedded").output
    report = tokengraft.heal(embedded, work / "text.txt", tmp_path / "healed", tokens=400)
    assert report.held_out_saved == pytest.approx(report.held_out_after, rel=0.01)


@pytest.mark.parametrize("model_type", ["llama", "fnet"])
def test_a_device_that_is_fast_at_bfloat16(model_type, work, tmp_path, monkeypatch):
    monkeypatch.setattr("tokengraft.model.running.loading._has_fast_bfloat16", lambda _: True)
    host = built(model_type, work, tmp_path, "bfloat16")
    embedded = tokengraft.embed(host.folder, work / "same size", tmp_path / "embedded").output
    report = tokengraft.heal(embedded, work / "text.txt", tmp_path / "healed", tokens=400)
    assert report.held_out_saved == pytest.approx(report.held_out_after, rel=0.01)


def test_a_type_that_transformers_lacks_gets_a_warning(work, tmp_path):
    host = built("llama", work, tmp_path)
    config = read(host.folder, "config.json") | {"model_type": "unheard_of"}
    (host.folder / "config.json").write_text(json.dumps(config))
    (warning,) = tokengraft.embed(host.folder, work / "same size", tmp_path / "new").warnings
    assert "No test has covered the model type 'unheard_of'" in warning


@pytest.mark.parametrize(
    ("step", "ids_used", "fault"),
    [
        ("same size", 0, None),
        ("smaller", 0, None),
        ("same size", 7, "text of new tokens"),
        ("smaller", 7, "text of surviving tokens"),
    ],
)
def test_an_untested_type_is_proved(work, tmp_path, monkeypatch, step, ids_used, fault):
    """The planted fault is one that no shape shows: the model computes with the ids themselves."""
    from transformers import LlamaModel

    host = built("llama", work, tmp_path)
    forward = LlamaModel.forward

    def with_ids(model, input_ids, **others):
        shift = (input_ids % ids_used)[..., None] if ids_used else 0
        others["inputs_embeds"] = model.embed_tokens(input_ids) + 0.02 * shift
        return forward(model, **others)

    monkeypatch.setattr(LlamaModel, "forward", with_ids)
    monkeypatch.setattr("tokengraft.model.embedding.proof._tested_types", frozenset)
    if fault:
        with pytest.raises(InputError, match=fault):
            tokengraft.embed(host.folder, work / step, tmp_path / "new")
        assert not (tmp_path / "new").exists()
    else:
        assert not tokengraft.embed(host.folder, work / step, tmp_path / "new").warnings


def test_an_untied_head_is_refused_where_a_named_runtime_would_ignore_it(work, tmp_path):
    host = built("gemma2", work, tmp_path).folder
    adapted = shutil.copytree(work / "same size", tmp_path / "adapted")
    untied = untie(tokengraft.embed(host, adapted, tmp_path / "untied").output)
    anywhere = tokengraft.embed(host, untied, tmp_path / "anywhere")
    assert any("Do not serve" in warning for warning in anywhere.warnings)

    with (untied / "recipe.yaml").open("a") as recipe:
        recipe.write("runtimes: [llama.cpp]\n")
    script = text.write(tmp_path / "convert_hf_to_gguf.py", [""])
    for attempt in (
        lambda output: tokengraft.embed(host, untied, output),
        lambda output: tokengraft.export(untied, "gguf", output, converter=script),
    ):
        with pytest.raises(InputError, match=r"llama\.cpp would ignore a head"):
            attempt(tmp_path / "refused")


def test_a_range_of_ids_follows_a_smaller_size_and_refuses_a_larger(work, tmp_path):
    host, first_mark = built("llama", work, tmp_path), architectures.SIZE - architectures.MARKS
    config = read(host.folder, "config.json") | {"audio_config": {"vocab_offset": first_mark}}
    (host.folder / "config.json").write_text(json.dumps(config))
    smaller = tokengraft.embed(host.folder, work / "smaller", tmp_path / "smaller").output
    offset = read(smaller, "config.json")["audio_config"]["vocab_offset"]
    assert offset == hosts.engine_of(smaller).token_to_id("<unused0>") < first_mark
    with pytest.raises(InputError, match="as something other than text"):
        tokengraft.embed(host.folder, work / "larger", tmp_path / "larger")


def test_a_table_hashed_by_id_refuses_another_size(work, tmp_path):
    import torch
    from safetensors.torch import load_file, save_file

    host = built("llama", work, tmp_path)
    file = host.folder / "model.safetensors"
    save_file(load_file(file) | {"model.ngram_embedding.weight": torch.ones(3001, 8)}, file)
    with pytest.raises(InputError, match="by a hash of ids"):
        tokengraft.embed(host.folder, work / "smaller", tmp_path / "smaller")
    (warning,) = tokengraft.embed(host.folder, work / "same size", tmp_path / "same").warnings
    assert "only continued training fits them" in warning


def test_an_embedder_on_a_decoder_heals_with_recomputed_activations(work, tmp_path, monkeypatch):
    from tokengraft.model.healing import memory

    monkeypatch.setattr(memory, "_CPU_BYTES", 1 << 20)
    folder = built("qwen3", work, tmp_path).folder
    modules = [{"path": "", "type": "Transformer"}, {"path": "1_Pooling", "type": "Pooling"}]
    text.write(folder / "modules.json", [json.dumps(modules)])
    text.write(folder / "1_Pooling/config.json", ['{"pooling_mode_lasttoken": true}'])
    embedded = tokengraft.embed(folder, work / "same size", tmp_path / "embedded").output
    job = {"output": tmp_path / "healed", "tokens": 6000, "loss": "distil"}
    report = tokengraft.heal(embedded, work / "text.txt", **job)
    assert report.last_loss < report.first_loss
    comparison = tokengraft.compare([folder, report.output], models=True)
    assert comparison.encoders
    assert not comparison.models


def test_rows_that_do_not_reach_the_files_fail_the_run(work, tmp_path, monkeypatch):
    from tokengraft.model.healing import outcome

    host = built("llama", work, tmp_path)
    embedded = tokengraft.embed(host.folder, work / "same size", tmp_path / "embedded").output
    job = {"sources": work / "text.txt", "output": tmp_path / "healed", "tokens": 3000}
    with monkeypatch.context() as patched:
        patched.setattr(outcome, "write_rows", lambda *_: None)
        with pytest.raises(CheckError):
            tokengraft.heal(embedded, **job)
    assert not job["output"].exists()
    assert any("esum" in warning for warning in tokengraft.heal(embedded, **job).warnings)
    shutil.rmtree(job["output"])
