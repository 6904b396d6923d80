"""Loading a causal language model: from safetensors only, and never with its own code."""

from typing import Any

import torch
from llvmlite.binding import get_host_cpu_features

from tokengraft.errors import InputError, first_line
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.model.causal import check_causal


def pick_device(name: str | None) -> torch.device:
    best = (
        "cuda"
        if torch.cuda.is_available()
        else "mps"
        if torch.backends.mps.is_available()
        else "cpu"
    )
    try:
        return torch.zeros(1, device=name or best).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"The device '{name}' cannot be used ({first_line(error)}). Try cpu."
        ) from None


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(get_host_cpu_features().get("avx512bf16"))


def load_model(checkpoint: Checkpoint, device: torch.device, exact: bool = False) -> Any:
    """Frozen, in bfloat16 where the device is fast at it. `exact` keeps a CPU in float32."""
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    check_causal(checkpoint)
    halved = _has_fast_bfloat16(device) and not (exact and device.type == "cpu")
    try:
        model, loading = AutoModelForCausalLM.from_pretrained(
            checkpoint.folder,
            dtype=torch.bfloat16 if halved else torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"transformers cannot load {checkpoint.name} as a causal language model "
            f"({first_line(error)}). Check its config.json."
        ) from None
    if missing := sorted(loading["missing_keys"]):
        raise InputError(
            f"{checkpoint.name} has no weights for {missing[0]}, so transformers would make them "
            "up at random. Use a checkpoint that was saved with its language-model head."
        )
    return model.to(device).eval().requires_grad_(False)


def longest_context(model: Any) -> int:
    return int(getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2048)


def leading_id(tokenizer: LoadedTokenizer) -> int:
    """What stands before a document: the tokenizer's own first token, or else its separator."""
    specials = tokenizer.engine.tokenizer.encode("", add_special_tokens=True).ids
    ids, named = tokenizer.vocabulary.all_ids, tokenizer.side_files.named_tokens
    choices = ("<|endoftext|>", named.get("bos_token"), named.get("eos_token"))
    return int(specials[0]) if specials else next((ids[c] for c in choices if c in ids), 0)
