"""Telling from a checkpoint's config and tensors, without torch, how it is run."""

from typing import Literal

from tokengraft.errors import InputError
from tokengraft.formats.checkpoint import MODULES, Checkpoint

Kind = Literal["causal", "encoder", "encoder-decoder"]
_WRITING = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_READING = ("ForMaskedLM", "ForPreTraining", "Classification", "ForQuestionAnswering", "Encoder")


def model_kind(checkpoint: Checkpoint) -> Kind:
    """An encoder is any model that is used for its hidden states, and writes no text."""
    if checkpoint.is_quantized:
        raise InputError(
            f"{checkpoint.name} is quantized, and cannot be trained or scored here. Use its bf16, "
            "fp16 or fp32 weights, and quantize afterwards."
        )
    config = checkpoint.config
    classes = " ".join(map(str, config.get("architectures") or ()))
    is_bert = any("token_type_embeddings" in name for name in checkpoint.tensors)
    if MODULES in checkpoint.listing and not any(name in classes for name in _WRITING):
        return "encoder"
    if config.get("is_encoder_decoder") and not any(name in classes for name in _READING):
        return "encoder-decoder"
    if (is_bert and not config.get("is_decoder")) or any(name in classes for name in _READING):
        return "encoder"
    return "encoder" if _is_headless(checkpoint, classes) else "causal"


def _is_headless(checkpoint: Checkpoint, classes: str) -> bool:
    """A bare class, such as MPNetModel, whose weights have no head."""
    has_head = any("lm_head" in name for name in checkpoint.tensors)
    return classes.endswith("Model") and not (has_head or classes.endswith(_WRITING))
