"""Loading a model: from safetensors only, never with its own code, and with no made-up weight."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from llvmlite.binding import get_host_cpu_features

from tokengraft.errors import InputError, OutOfMemoryError, first_line
from tokengraft.formats.auto_tokenizer import quiet_transformers
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.model.kinds import model_kind
from tokengraft.model.memory import compute_in_float32, free_bytes

_SMALL_BYTES = 400 << 20  # of stored weights, which may take twice that in float32
_STORED = {"BF16": torch.bfloat16, "F16": torch.float16}


def pick_device(name: str | None) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    try:
        return torch.zeros(1, device=name or next(filter(present.get, present), "cpu")).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"The device '{name}' cannot be used ({first_line(error)}). Try cpu."
        ) from None


@contextmanager
def refusing_lack_of_memory(checkpoint: Checkpoint, device: torch.device) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        said = str(error).lower()
        if isinstance(error, MemoryError) or "out of memory" in said or "allocate memory" in said:
            raise _lack_of_memory(checkpoint, device) from None
        raise


def _lack_of_memory(checkpoint: Checkpoint, device: torch.device) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"Out of memory on {device}: {checkpoint.name} has {checkpoint.size / 1e9:.1f} GB of "
        "weights, and may need half as much again and 2 GB. Free some, or choose another --device."
    )


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(get_host_cpu_features().get("avx512bf16"))


def load_model(checkpoint: Checkpoint, device: torch.device, exact: bool = False) -> Any:
    """Frozen, in bfloat16 where the device is fast at it. `exact` keeps a CPU in float32."""
    halved = _has_fast_bfloat16(device) and not (exact and device.type == "cpu")
    stored = _STORED.get(max(checkpoint.tensors.values(), key=lambda tensor: tensor.size).dtype)
    lean = None if halved or checkpoint.size < _SMALL_BYTES else stored
    if checkpoint.size / (2 if halved and not stored else 1) > free_bytes(device):
        raise _lack_of_memory(checkpoint, device)  # a CPU's process would be killed without a word
    with refusing_lack_of_memory(checkpoint, device):
        model = _from_files(checkpoint, torch.bfloat16 if halved else lean or torch.float32)
        model.eval().requires_grad_(False)
        return (compute_in_float32(model) if lean else model).to(device)


def _from_files(checkpoint: Checkpoint, dtype: torch.dtype) -> Any:
    kind = model_kind(checkpoint)
    try:
        with quiet_transformers():  # what its report of the loading says is checked below
            from transformers import AutoConfig

            config = AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
            model, loading = _auto_class(kind, config).from_pretrained(
                checkpoint.folder,
                dtype=dtype,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
    except (OSError, ValueError, RuntimeError) as error:
        if "allocate memory" in str(error):
            raise
        raise InputError(
            f"transformers cannot load {checkpoint.name} ({first_line(error)}). Check its "
            "config.json."
        ) from None
    unused = ("pooler.", "decoder.") if kind == "encoder" else ()
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith(unused)):
        raise InputError(
            f"{checkpoint.name} has no weights for {missing[0]}, so transformers would make them "
            "up at random. Use a checkpoint that was saved whole."
        )
    return model


def _auto_class(kind: str, config: Any) -> Any:
    import transformers as library

    if kind == "encoder":
        return library.AutoModel
    if kind == "encoder-decoder":
        hears = type(config) in library.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING
        return library.AutoModelForSpeechSeq2Seq if hears else library.AutoModelForSeq2SeqLM
    sees = hasattr(config, "vision_config")
    if sees and type(config) in library.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return library.AutoModelForImageTextToText
    return library.AutoModelForCausalLM


def longest_context(model: Any) -> int:
    config = model.config.get_text_config()
    keys = ("max_position_embeddings", "max_target_positions")
    return int(next(filter(None, (getattr(config, key, None) for key in keys)), 2048))
