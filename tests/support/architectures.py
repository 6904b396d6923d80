"""A tiny random model of any type in transformers, and promise 10 checked by transformers alone."""

import json
import re
import shutil
import warnings
from dataclasses import dataclass
from itertools import count

import tokengraft
from support import hosts, text
from tokengraft.model.layout.small_config import small_configs

SIZE = 640
MARKS = 24  # of those ids, the control tokens at the end
AUTO_CLASSES = {
    "MODEL_FOR_MASKED_LM": "AutoModelForMaskedLM",
    "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM": "AutoModelForSeq2SeqLM",
    "MODEL_FOR_IMAGE_TEXT_TO_TEXT": "AutoModelForImageTextToText",
    "MODEL_FOR_CAUSAL_LM": "AutoModelForCausalLM",
}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_chunk_size": 16}
_SECTIONS = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
_QWEN_VL = {"text_config": {"rope_parameters": _SECTIONS}}
# Sizes that depend on each other, and so cannot shrink one by one.
SETTINGS = {
    "jamba": {
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "use_mamba_kernels": False,
    },
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 64},
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "granitemoehybrid": _MAMBA | {"layer_types": ["mamba", "attention"] * 2},
    "nemotron_h": {"mamba_num_heads": 4, "n_groups": 1, "chunk_size": 16},
    "mamba2": {"num_heads": 4, "head_dim": 16, "n_groups": 1, "chunk_size": 16},
    "qwen2_vl": _QWEN_VL,
    "qwen2_5_vl": _QWEN_VL,
    "gemma3n": {
        "text_config": {"vocab_size_per_layer_input": SIZE - MARKS},
        "vision_config": {
            "vocab_offset": SIZE - MARKS,
            "vocab_size": MARKS // 2,
            "architecture": "mobilenetv4_conv_small_050",
        },
        "audio_config": {"vocab_offset": SIZE - MARKS // 2, "vocab_size": MARKS // 2},
    },
}


def model_types():
    """Each type, with the Auto class that gives its logits."""
    from transformers.models.auto import modeling_auto

    found = {}
    for mapping, auto_class in AUTO_CLASSES.items():
        for name in getattr(modeling_auto, f"{mapping}_MAPPING_NAMES"):
            found.setdefault(name, auto_class)
    return dict(sorted(found.items()))


def prepare(work):
    """A host, a corpus, and the host adapted at its own size, a larger one and a smaller one."""
    spec = hosts.with_placeholders(hosts.train_host("bytes", SIZE - MARKS), MARKS)
    host = hosts.save(spec, work / "host", config=False)
    corpus = text.write(work / "text.txt", text.lines(text.CYRILLIC, 120))
    donors = [{"scripts": "Cyrillic", "tokens": 30, "corpus": [corpus]}]
    prune = {"keep": {"Greek": 0.01, "Han": 0.01}}
    steps = {
        "same size": {"prune": prune},
        "larger": {"size": SIZE + 30},
        "smaller": {"size": SIZE - 32, "prune": prune},
    }
    for name, keys in steps.items():
        tokengraft.adapt({"host": host, "donors": donors, **keys}, work / name, workers=1)


def _with_small_vocabulary(settings, marks):
    for key, value in settings.items():
        if isinstance(value, dict) and all(isinstance(name, str) for name in value):
            _with_small_vocabulary(value, marks)
        elif key in ("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"):
            settings[key] = {"pad_token_id": 0, "eos_token_id": 2}.get(key, 1)
        elif key == "vocab_size":
            settings[key] = SIZE
        elif type(value) is int and re.fullmatch(r"\w*vocab_size(_per_layer_input)?", key):
            settings[key] = min(value, SIZE)
        elif type(value) is int and key.endswith(("_id", "token_index")):
            is_a_mark = value >= SIZE or ("token" in key and value > 2)
            settings[key] = SIZE - 1 - next(marks) % MARKS if is_a_mark else value


def _update(settings, changes):
    for key, value in changes.items():
        if key.endswith("_config"):
            _update(settings[key], value)
        else:
            settings[key] = value


@dataclass
class Model:
    folder: object
    auto_class: str

    def __post_init__(self):
        import torch
        import transformers

        self.network, loading = getattr(transformers, self.auto_class).from_pretrained(
            self.folder, dtype=torch.float32, output_loading_info=True
        )
        assert not loading["missing_keys"], "weights are missing"
        self.ids = hosts.engine_of(self.folder).get_vocab()

    def logits(self, tokens, of):
        import torch

        inputs = {"input_ids": torch.tensor([[self.ids[token] for token in tokens]])}
        if getattr(self.network.config, "is_encoder_decoder", False):
            inputs["decoder_input_ids"] = inputs["input_ids"]
        with torch.no_grad():
            torch.manual_seed(0)
            return self.network(**inputs).logits[0][:, [self.ids[token] for token in of]]


def build(model_type, tokenizer, folder, dtype="float32"):
    import torch
    import transformers

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    auto_class = model_types()[model_type]
    settings = next(small_configs(transformers.CONFIG_MAPPING[model_type]().to_dict()))
    _with_small_vocabulary(settings, count())
    _update(settings, SETTINGS.get(model_type, {}))
    config = transformers.CONFIG_MAPPING[model_type].from_dict(settings)
    with torch.device("meta"):
        assert getattr(transformers, auto_class).from_config(config).num_parameters() < 3e7
    torch.manual_seed(0)
    network = getattr(transformers, auto_class).from_config(config).to(getattr(torch, dtype))
    for parameter in network.parameters():
        if not parameter.any():  # a gate that starts shut would hide a table from every check
            parameter.data.normal_(std=0.02)
    for name, buffer in network.named_buffers():
        if name.endswith("tid2eid"):  # DeepSeek-V4's routing by token starts as zeros
            buffer.random_(4)
    network.save_pretrained(shutil.copytree(tokenizer, folder))
    host = Model(folder, auto_class)
    tokens = sorted(host.ids, key=host.ids.get)[300:324]
    assert host.logits(tokens, tokens).isfinite().all()
    return host


def check_survivors(host, folder):
    """Text of surviving tokens has the host's logits, and new tokens have logits at all."""
    result = Model(folder, host.auto_class)
    kept = sorted((token for token in host.ids if token in result.ids), key=host.ids.get)[:-MARKS]
    before, after = (model.logits(kept[-24:], kept) for model in (host, result))
    assert (before - after).abs().max() <= 1e-3 * before.std(), "surviving text gets other logits"
    new = [token for token in result.ids if token not in host.ids]
    assert result.logits(new, new).isfinite().all(), "new tokens have no finite logits"
    return result


def _per_token(model):
    tensors = model.network.state_dict().items()
    return {name: t for name, t in tensors if t.dim() == 2 and SIZE - MARKS <= len(t) <= SIZE + 8}


def _tables(model):
    import torch

    modules = model.network.named_modules()
    return [f"{name}.weight" for name, module in modules if isinstance(module, torch.nn.Embedding)]


def check_rows_differ(first, second, names):
    """In each of these tensors, most new tokens have other rows in the second model."""
    added = json.loads((second.folder / "changes.json").read_bytes())["added"]
    ids, old, new = [entry["id"] for entry in added], _per_token(first), _per_token(second)
    for name in names:
        assert (old[name][ids] != new[name][ids]).any(1).float().mean() > 0.5, (
            f"{name} is as it was"
        )


def check_layers_differ(embedded, folder):
    """Some matrix of the layers has changed, and no surviving token's row."""
    result = Model(folder, embedded.auto_class)
    old, new = (model.network.state_dict() for model in (embedded, result))
    per_token = _per_token(embedded)
    assert any(not old[name].equal(new[name]) for name in old.keys() - per_token.keys())
    added = {entry["id"] for entry in json.loads((folder / "changes.json").read_bytes())["added"]}
    for name in per_token:
        assert set((old[name] != new[name]).any(1).nonzero().flatten().tolist()) <= added, name


def faults(host, work, folder):
    """For each step that is not right, whether it was refused, crashed or was wrong, and why."""
    found, results = {}, {}

    def attempt(step, action, check):
        try:
            action()
        except tokengraft.InputError as error:
            found[step] = "refused: " + re.sub(r"\S*/host\b|\S*/same size", "MODEL", str(error))
        except Exception as error:
            found[step] = f"crashed: {error!r}"
        else:
            try:
                check()
            except Exception as error:
                found[step] = f"wrong: {error!r}"

    for step in ("same size", "larger", "smaller"):
        attempt(
            step,
            lambda step=step: tokengraft.embed(host.folder, work / step, folder / step),
            lambda step=step: results.update({step: check_survivors(host, folder / step)}),
        )
    if not (embedded := results.get("same size")):
        return found

    def check_healed():
        was_set = [n for n, t in _per_token(host).items() if not t.equal(_per_token(embedded)[n])]
        check_rows_differ(host, embedded, was_set)
        healed = check_survivors(host, folder / "healed")
        check_rows_differ(embedded, healed, set(was_set) & set(_tables(host)))

    loss = "distil" if host.auto_class.endswith(("MaskedLM", "Seq2SeqLM")) else "next-token"
    arguments = embedded.folder, work / "text.txt", folder / "healed"
    attempt("heal", lambda: tokengraft.heal(*arguments, tokens=400, loss=loss), check_healed)

    def with_layers():
        job = {"tokens": 400, "loss": "distil", "layers": True}
        tokengraft.heal(embedded.folder, work / "text.txt", folder / "layers", **job)

    if host.auto_class.endswith(("CausalLM", "ImageTextToText")) and "heal" not in found:
        attempt("--layers", with_layers, lambda: check_layers_differ(embedded, folder / "layers"))
    return found
