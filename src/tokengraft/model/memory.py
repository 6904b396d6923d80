"""Running a frozen model in little more memory than its weights take."""

import ctypes
import platform
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

_BLOCK_VALUES = 1 << 22
_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.mem_get_info(device)[0])
    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError):
        return min(free, int(_CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return free


class _Upcasting(torch.autograd.Function):
    """A product with a halved matrix, of which only a block is in float32 at any time."""

    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        context.blocks = weight.split(max(_BLOCK_VALUES // weight.shape[1], 1))
        return torch.cat([inputs @ block.float().T for block in context.blocks], -1)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        parts = gradients[0].split(len(context.blocks[0]), -1)
        return sum(p @ block.float() for p, block in zip(parts, context.blocks, strict=True)), None


def product(inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`inputs @ weight.T` for a frozen weight of any precision."""
    if inputs.dtype == weight.dtype:
        return nn.functional.linear(inputs, weight)
    result: torch.Tensor = _Upcasting.apply(inputs.float(), weight)  # type: ignore[no-untyped-call]
    return result


def _linear(layer: nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    result = product(inputs.float(), layer.weight)
    return result if layer.bias is None else result + layer.bias


def compute_in_float32(model: Any) -> Any:
    """For a device that is slow at halved numbers: matrices stay halved until they are used."""
    for module in model.modules():
        is_matrix = isinstance(module, nn.Linear | nn.Embedding)
        if isinstance(module, nn.Linear):
            module.forward = partial(_linear, module)  # type: ignore[method-assign]
        elif is_matrix:
            module.register_forward_hook(lambda _, __, output: output.float())
        for name, value in module.named_parameters(recurse=False):
            if not (is_matrix and name == "weight"):
                value.data = value.data.float()
    return model


def recomputed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call it without keeping its activations, and again when the gradient needs them."""
    if not torch.is_grad_enabled():
        return function(*arguments, **keywords)
    return checkpoint(function, *arguments, use_reentrant=False, **keywords)


def in_little_memory(function: Callable[..., Any], inputs: torch.Tensor, *others: Any) -> Any:
    """`recomputed`, for one of many large blocks.

    What the last block freed goes back to the system first. glibc's heap would keep it in pieces
    too small for the next one, and grow by a gigabyte over a large head.
    """

    def released(*arguments: Any) -> Any:
        if inputs.is_cpu and _HAS_GLIBC:
            ctypes.CDLL(None).malloc_trim(0)
        return function(*arguments)

    return recomputed(released, inputs, *others)


def checkpoint_activations(layers: Iterable[nn.Module]) -> None:
    """transformers' own switch works only in training mode, which turns dropout on."""
    for layer in layers:
        layer.forward = partial(recomputed, layer.forward)
