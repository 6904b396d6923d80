"""Loading a model: from safetensors only, never with its own code, and with no made-up weight."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from llvmlite.binding import get_host_cpu_features

from tokengraft.errors import InputError, OutOfMemoryError, first_line
from tokengraft.formats.auto_tokenizer import quiet_transformers
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.model.layout.built import UnbuildableError, class_to_run, read_config
from tokengraft.model.layout.kinds import Kind, architecture, model_kind
from tokengraft.model.running.halved import compute_in_float32
from tokengraft.model.running.memory import free_bytes, paging_out
from tokengraft.model.running.network import (
    UnsupportedError,
    layers_of,
    shared_weights,
    silence,
    takes_audio,
)

_SMALL_BYTES = 400 << 20  # of stored weights, which may take twice that in float32
_SHARE_FOR_WEIGHTS = 0.6
HALF_PRECISIONS = {"BF16": torch.bfloat16, "F16": torch.float16}
_WITHOUT_BFLOAT16 = ("fnet", "mra")  # their layers compute in float32 only
_OUT_OF_MEMORY = (torch.OutOfMemoryError, MemoryError)
_TRIAL_LENGTHS = (3, 16)  # some models fail on a short text only
_TORCH_FOR_MPS = "2.10"  # the first with `embedding_bag` on a Mac's GPU


def pick_device(name: str | None) -> torch.device:
    """The named device, or else the best one that works. A bare `cuda` stands for every card."""
    if not name:
        has_mps = torch.backends.mps.is_available() and torch.__version__ >= _TORCH_FOR_MPS
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    if name.startswith("mps") and torch.__version__ < _TORCH_FOR_MPS:  # compared as versions
        raise InputError(
            f"A Mac's GPU needs torch {_TORCH_FOR_MPS} or later, and this is {torch.__version__}. "
            "Upgrade torch, or pass --device cpu."
        )
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"The device '{name}' cannot be used ({first_line(error)}). Try cpu."
        ) from None
    return torch.device(name)


@contextmanager
def running(checkpoint: Checkpoint, device: torch.device) -> Iterator[None]:
    """Keep transformers quiet, and name the model in a refusal. Any other error is a bug."""
    try:
        with quiet_transformers(), warnings.catch_warnings(action="ignore"):
            yield
    except (UnsupportedError, UnbuildableError) as error:
        raise _unsupported(checkpoint, str(error)) from None
    except _OUT_OF_MEMORY:
        raise _lack_of_memory(checkpoint, device) from None


@contextmanager
def trial(failure: str) -> Iterator[None]:
    """Refuse the model if this fails. So none of our own code may run inside."""
    try:
        yield
    except _OUT_OF_MEMORY:
        raise
    except Exception as error:  # a model's failures share no base class
        raise UnsupportedError(f"{failure} ({type(error).__name__}: {first_line(error)})") from None


def _unsupported(checkpoint: Checkpoint, reason: str) -> InputError:
    return InputError(
        f"{architecture(checkpoint)} cannot be run here: {reason}. `embed` needs no run of the "
        "model, and its result can be trained with the model's own tools."
    )


def _lack_of_memory(checkpoint: Checkpoint, device: torch.device) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"Out of memory on {device}: {checkpoint.name} has {checkpoint.size / 1e9:.1f} GB of "
        "weights, and may need half as much again and 4 GB. Free some, or use more devices."
    )


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(get_host_cpu_features().get("avx512bf16"))


def _precisions(
    checkpoint: Checkpoint, device: torch.device, exact: bool
) -> tuple[torch.dtype, torch.dtype]:
    """The one in which the weights are held, and the one in which the model computes."""
    largest = max(checkpoint.tensors.values(), key=lambda tensor: tensor.size)
    stored = HALF_PRECISIONS.get(largest.dtype)
    if not stored:
        return torch.float32, torch.float32
    is_fast = _has_fast_bfloat16(device) and not (exact and device.type == "cpu")
    if is_fast and checkpoint.config.get("model_type") not in _WITHOUT_BFLOAT16:
        return torch.bfloat16, torch.bfloat16  # gradients overflow float16
    return stored if checkpoint.size >= _SMALL_BYTES else torch.float32, torch.float32


def fits(checkpoint: Checkpoint, free: float) -> bool:
    """Whether so many bytes hold the weights, with room to work."""
    return checkpoint.size <= _SHARE_FOR_WEIGHTS * free


def _device_map(checkpoint: Checkpoint, device: torch.device) -> dict[str, Any]:
    """The keywords that make transformers spread a model over the cards, if one is too small."""
    if device.type != "cuda":
        return {}
    cards = range(torch.cuda.device_count()) if device.index is None else [device.index]
    free = {card: free_bytes(torch.device("cuda", card)) for card in cards}
    if checkpoint.size > sum(free.values()):
        raise _lack_of_memory(checkpoint, device)
    if len(free) == 1 or fits(checkpoint, free[0]):
        return {"device_map": {"": cards[0]}}
    # The first card also holds what is trained, and the logits.
    return {"device_map": "balanced_low_0" if len(free) > 2 else "balanced", "max_memory": free}


def load_model(
    checkpoint: Checkpoint, device: torch.device, exact: bool = False, model_class: Any = None
) -> Any:
    """Frozen, and in 16 bits if it is stored so. With `exact`, a CPU computes in float32."""
    held, computed = _precisions(checkpoint, device, exact)
    placement = _device_map(checkpoint, device)
    if not placement and checkpoint.size > free_bytes(device):
        raise _lack_of_memory(checkpoint, device)  # a CPU's process would be killed without a word
    with running(checkpoint, device):
        model = _from_files(checkpoint, held, model_class, **placement)
        if not placement:
            model.to(device)
        if held != computed and hasattr(model, "set_experts_implementation"):
            model.set_experts_implementation("eager")  # which reads one expert at a time
        _try_on_text(model, model_kind(checkpoint))
        return model if held == computed else compute_in_float32(model)


def load_sharded(checkpoint: Checkpoint, device: torch.device) -> Any:
    """Each process of the job keeps its share of every weight, by FSDP2.

    The files are mapped into memory, and move to the device a layer at a time.
    """
    from torch.distributed import get_world_size, init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    held, computed = _precisions(checkpoint, device, exact=False)
    shard = partial(
        fully_shard,
        mesh=init_device_mesh(device.type, (get_world_size(),)),
        reshard_after_forward=True,
        mp_policy=MixedPrecisionPolicy(
            param_dtype=None if held == computed else computed, cast_forward_inputs=False
        ),
    )
    kind = model_kind(checkpoint)
    with running(checkpoint, device):
        model = _from_files(checkpoint, held, None)
        shared = shared_weights(model)
        with paging_out(checkpoint.folder / name for name in checkpoint.files):
            for layer in layers_of(model):
                if shared.isdisjoint(map(id, layer.parameters())):  # a weight has one owner
                    shard(layer)
            if kind == "causal":  # of any other, a part is run without the whole
                shard(model)
            else:
                _move_unsharded(model, device, computed)
        _try_on_text(model, kind)
    return model


def _move_unsharded(model: Any, device: torch.device, dtype: torch.dtype) -> None:
    from torch.distributed.tensor import DTensor

    for tensor in (*model.parameters(), *model.buffers()):
        if not isinstance(tensor, DTensor):
            tensor.data = tensor.data.to(device, dtype if tensor.is_floating_point() else None)


def _try_on_text(model: Any, kind: Kind) -> None:
    """Run the model before anything of ours has touched it."""
    has_decoder = getattr(model.config, "is_encoder_decoder", False)
    part = model.get_encoder() if kind == "encoder" and has_decoder else model
    heard = {"encoder_outputs": (silence(model),)} if takes_audio(model, kind) else None
    for length in _TRIAL_LENGTHS:
        ids = torch.arange(20, 20 + length, device=model.device)[None]
        inputs: dict[str, Any] = {**heard} if heard else {"input_ids": ids}
        if kind == "encoder-decoder":
            inputs["decoder_input_ids"] = ids
        if kind != "encoder":
            inputs["use_cache"] = False
        with trial("it fails on text alone"), torch.no_grad():
            part(**inputs)


def _from_files(
    checkpoint: Checkpoint, dtype: torch.dtype, model_class: Any, **placement: Any
) -> Any:
    kind = model_kind(checkpoint)
    unused = ("pooler.", "decoder.") if kind == "encoder" and not model_class else ()
    try:
        model_class = model_class or class_to_run(read_config(checkpoint.folder), kind)
    except UnbuildableError as error:
        raise _cannot_load(checkpoint, error) from None
    with paging_out(checkpoint.folder / name for name in checkpoint.files):
        try:
            model, loading = model_class.from_pretrained(
                checkpoint.folder,
                dtype=dtype,
                use_safetensors=True,
                output_loading_info=True,
                **placement,
            )
        except _OUT_OF_MEMORY:
            raise
        except Exception as error:  # its failures share no base class
            raise _cannot_load(checkpoint, error) from None
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith(unused)):
        raise InputError(
            f"{checkpoint.name} has no weights for {missing[0]}, so transformers would make them "
            "up at random. Use a checkpoint that was saved whole."
        )
    return model.eval().requires_grad_(False)


def _cannot_load(checkpoint: Checkpoint, error: Exception) -> InputError:
    return InputError(
        f"transformers cannot load {architecture(checkpoint)} ({first_line(error)}). Check its "
        "config.json, or upgrade transformers."
    )


def load_auto_tokenizer(checkpoint: Checkpoint) -> Any:
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)
    except Exception as error:  # its failures share no base class
        raise InputError(
            f"transformers cannot open the tokenizer of {checkpoint.name} ({first_line(error)}). "
            "Check its tokenizer_config.json."
        ) from None


def longest_context(model: Any) -> int:
    config = model.config.get_text_config()
    for key in ("max_position_embeddings", "max_target_positions"):
        length = getattr(config, key, None)
        if isinstance(length, int) and length > 0:
            return length
    return 2048
