"""Large inputs for the benchmarks.

Usage: generate.py text|line CORPUS COPIES OUTPUT, or generate.py checkpoint TOKENIZER OUTPUT,
or generate.py model TOKENIZER WIDTH LAYERS OUTPUT
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

_CHANGED_LETTERS = 0.012  # of the letters from а to п, in each copy but the first


def text(corpus: str, copies: str, output: str) -> None:
    """Copies of a corpus in which letters change at random, so that new words keep coming."""
    original, draw = np.fromfile(corpus, dtype=np.uint8), np.random.default_rng(0)
    letters = np.flatnonzero((original[:-1] == 0xD0) & (original[1:] >= 0xB0)) + 1
    with open(output, "wb") as file:
        for copy in range(int(copies)):
            varied = original.copy()
            changed = draw.choice(letters, int(len(letters) * _CHANGED_LETTERS) * bool(copy))
            varied[changed] = draw.integers(0xB0, 0xC0, len(changed))
            file.write(varied.data)


def line(corpus: str, copies: str, output: str) -> None:
    Path(output).write_bytes(Path(corpus).read_bytes().replace(b"\n", b" ") * int(copies))


def checkpoint(tokenizer: str, output: str) -> None:
    """8 GB in four shards: an untied embedding and head of 2 GB each, and 4 GB of layers."""
    folder = Path(shutil.copytree(tokenizer, output))
    block = np.random.default_rng(0).normal(size=(1024, 3840)).astype(np.float16)
    names = [
        "model.embed_tokens.weight",
        "model.layers.0.weight",
        "model.layers.1.weight",
        "lm_head.weight",
    ]
    files = {name: f"model-{n:05}-of-00004.safetensors" for n, name in enumerate(names, 1)}
    for name, file in files.items():
        rows = np.tile(block, (257, 1))[: 262_000 if "layers" in name else 262_208]
        save_file({name: rows}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    # With a config, `embed` has transformers build the model, as it does for a real checkpoint.
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 262_208}
    config |= {"hidden_size": 3840, "num_attention_heads": 30, "tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(config))


def model(tokenizer: str, width: str, layers: str, output: str) -> None:
    """A random Llama with a tied head of 262,144 rows."""
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    sizes = {"hidden_size": int(width), "intermediate_size": 4 * int(width)}
    config = LlamaConfig(
        vocab_size=262_144, num_hidden_layers=int(layers), tie_word_embeddings=True, **sizes
    )
    folder = shutil.copytree(tokenizer, output)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


def experts(tokenizer: str, width: str, layers: str, output: str) -> None:
    """A random Mixtral, most of whose weights are in its 16 experts."""
    import torch
    from transformers import AutoModelForCausalLM, MixtralConfig

    sizes = {"hidden_size": int(width), "intermediate_size": 2 * int(width)}
    sizes |= {"vocab_size": 262_144, "num_hidden_layers": int(layers), "num_local_experts": 16}
    config, folder = (
        MixtralConfig(tie_word_embeddings=True, **sizes),
        shutil.copytree(tokenizer, output),
    )
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


if __name__ == "__main__":
    {f.__name__: f for f in (text, line, checkpoint, model, experts)}[sys.argv[1]](*sys.argv[2:])
