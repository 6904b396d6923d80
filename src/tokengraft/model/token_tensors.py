"""Which tensors of a checkpoint have a row per token, and what each is for."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tokengraft.errors import InputError
from tokengraft.formats.checkpoint import QUANTIZED, Checkpoint
from tokengraft.formats.safetensors_file import StoredTensor
from tokengraft.vocab import Vocabulary

_INPUT = re.compile(
    r"(^|\.)(embed_tokens\w*|wte|(word|tok|token)_embeddings?|embed_in|shared|embeddings?)\.weight$"
)
# Multi-token prediction has further heads, for the tokens after the next.
_FURTHER = r"shared_head\.(head|output)|(medusa|mtp|extra|lm)_heads?(\.\d+)+|mtp\b.*\.head"
_OUTPUT = re.compile(
    r"(^|\.)(lm_head(\.decoder|\.linear)?|embed_out|output|output_layer|proj_out|vocab_projector"
    rf"|predictions(\.decoder)?|decoder|generator_lm_head|ff_out|{_FURTHER})\.(weight|bias)$"
    r"|(^|\.)final_logits_bias$"
)
# In a quantized model, whatever else lies directly in these modules is some method's packed form.
_PACKED = re.compile(r"(^|\.)(lm_head|embed_tokens)\.(?!(weight|bias)$)\w+$")
_IN_BLOCK = re.compile(r"(^|\.)(\d+|mtp)\.")
# The parts of a network whose sizes are the config's other ones, and may equal the vocabulary's.
_INNER = re.compile(
    r"attn|attention|mlp|ffn|ff_|feed_forward|experts|norm|ln_|dense|pooler|projector|conv|mixer"
    r"|fc\d|pos|wpe",
    re.IGNORECASE,
)


def is_input(tensor: StoredTensor) -> bool:
    return bool(_INPUT.search(tensor.name))


def is_further(tensor: StoredTensor) -> bool:
    """Whether it serves multi-token prediction, and not the model's own next token."""
    return bool(_IN_BLOCK.search(tensor.name))


def least_rows(vocabulary: Vocabulary) -> int:
    # Added tokens at the very end may have no rows, as Gemma's image token has none in text models.
    specials = vocabulary.special_ids
    return max(i for i in vocabulary.ids.values() if i not in specials) + 1


def token_tensors(checkpoint: Checkpoint, vocabulary: Vocabulary) -> list[StoredTensor]:
    """Embeddings first, the model's own before any other; then heads and their biases."""
    least, tensors = least_rows(vocabulary), checkpoint.tensors.values()
    named = [t for t in tensors if is_input(t) or _OUTPUT.search(t.name)]
    named = [t for t in named if len(t.shape) in (1, 2) and all(t.shape) and t.rows >= least]
    _refuse_quantized(checkpoint, named)
    inputs = [tensor.rows for tensor in named if is_input(tensor) and len(tensor.shape) == 2]
    if not inputs:
        raise InputError(
            f"{checkpoint.name} has no input embedding of {least:,} rows or more under a known "
            "name. Check that it is this tokenizer's model, in transformers' layout."
        )
    # A head may be padded otherwise than the embedding, but not by much.
    found = [tensor for tensor in named if tensor.rows <= min(inputs) + min(inputs) // 8]
    sizes = {len(vocabulary), *(tensor.rows for tensor in found)}
    others = _other_sizes(checkpoint.config)
    for tensor in (tensor for tensor in tensors if tensor not in found):
        suspects = {tensor.rows} if tensor in named else sizes.intersection(tensor.shape)
        if suspects and not (suspects <= others and _INNER.search(tensor.name)):
            raise InputError(
                f"{checkpoint.name}: {tensor.name} has an entry for each token, but is no "
                "embedding or head known here, so it would keep the old tokens' values. Please "
                "report the model."
            )
    return sorted(found, key=lambda t: (not is_input(t), is_further(t), t.name))


def _refuse_quantized(checkpoint: Checkpoint, named: Sequence[StoredTensor]) -> None:
    """Quantized layers are copied as they are, but rows must be plain numbers."""
    quantized = [tensor for tensor in named if not tensor.is_float]
    is_quantized = checkpoint.is_quantized
    for tensor in checkpoint.tensors.values():
        plain, is_part = QUANTIZED.subn(".weight", tensor.name)
        in_layer = is_further(tensor) and plain.endswith((".output.weight", ".ff_out.weight"))
        if (is_part and not in_layer and (_INPUT.search(plain) or _OUTPUT.search(plain))) or (
            is_quantized and _PACKED.search(tensor.name)
        ):
            quantized.append(tensor)
    if quantized:
        raise InputError(
            f"{checkpoint.name} has a quantized embedding or head ({quantized[0].name}, "
            f"{quantized[0].dtype}). Use its bf16, fp16 or fp32 weights, and quantize afterwards."
        )


def _other_sizes(config: Mapping[str, Any]) -> set[int]:
    """The model's other dimensions, with the multiples of them that fused layers have."""
    sizes: set[int] = set()
    for key, value in config.items():
        if isinstance(value, dict):
            sizes |= _other_sizes(value)
        elif type(value) is int and "vocab" not in key and "token" not in key:
            sizes |= {value * factor for factor in (1, 2, 3, 4)}
    return sizes


def own_heads(tensors: Sequence[StoredTensor]) -> list[StoredTensor]:
    return [t for t in tensors if not is_input(t) and not is_further(t) and t.width > 1]


def is_copy(folder: Path, first: StoredTensor, second: StoredTensor, size: int) -> bool:
    """By a sample of the first `size` rows."""
    rows = np.unique(np.linspace(0, size - 1, 16).astype(int))
    return np.array_equal(first.read_rows(folder, rows), second.read_rows(folder, rows))
