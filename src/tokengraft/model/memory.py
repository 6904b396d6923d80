"""Running a frozen model in little more memory than its weights take."""

import ctypes
import gc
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

_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.mem_get_info(device)[0])
    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError):
        return min(free, int(_CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return free


def release_memory(device: torch.device) -> None:
    """Free the models that nothing refers to any more. Their modules form cycles."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()
    elif device.type == "mps":
        torch.mps.empty_cache()
    _trim_heap()


def _trim_heap() -> None:
    if _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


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
        if inputs.is_cpu:
            _trim_heap()
        return function(*arguments)

    return recomputed(released, inputs, *others)


def checkpoint_activations(layers: Iterable[nn.Module]) -> None:
    """transformers' own switch works only in training mode, which turns dropout on."""
    for layer in layers:
        layer.forward = partial(recomputed, layer.forward)
