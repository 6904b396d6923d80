"""Telling from a checkpoint's config and tensors, without torch, that it cannot be run here."""

from tokengraft.errors import InputError
from tokengraft.formats.checkpoint import Checkpoint

_BIDIRECTIONAL = ("ForMaskedLM", "ForPreTraining")


def check_causal(checkpoint: Checkpoint) -> None:
    config = checkpoint.config
    kinds = " ".join(map(str, config.get("architectures") or ()))
    is_bert = any("token_type_embeddings" in name for name in checkpoint.tensors)
    is_encoder = any(kind in kinds for kind in _BIDIRECTIONAL) or is_bert
    if config.get("is_encoder_decoder") or (is_encoder and not config.get("is_decoder")):
        raise InputError(
            f"{checkpoint.name} is not a causal language model. Train it with its own objective."
        )
    if checkpoint.is_quantized:
        raise InputError(
            f"{checkpoint.name} is quantized, and cannot be trained or scored here. Use its bf16, "
            "fp16 or fp32 weights, and quantize afterwards."
        )
