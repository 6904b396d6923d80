"""Running a frozen model in little more memory than its weights take."""

import ctypes
import gc
import platform
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_MADV_PAGEOUT = 21  # Linux's; the memory reads the same afterwards
_SECONDS_BETWEEN_PAGE_OUTS = 0.2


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
    if _HAS_GLIBC:  # which would otherwise keep it from the system
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def paging_out(files: Iterable[Path]) -> Iterator[None]:
    """While a model loads, give back the pages of its files that have been read.

    transformers maps the files into memory, and copies a layer's experts into one tensor. The
    mapped originals would stay beside the copies, and so double what such a model takes.
    """
    if not _HAS_GLIBC:
        yield
        return
    paths = {bytes(file.resolve()) for file in files}
    is_loaded = threading.Event()

    def keep_paging_out() -> None:
        while not is_loaded.wait(_SECONDS_BETWEEN_PAGE_OUTS):
            _page_out(paths)

    thread = threading.Thread(target=keep_paging_out)
    thread.start()
    try:
        yield
    finally:
        is_loaded.set()
        thread.join()
    _page_out(paths)


def _page_out(paths: Collection[bytes]) -> None:
    for region in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, *_, path = region.split(maxsplit=5)
        if path in paths:
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            size = ctypes.c_size_t(end - start)
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), size, _MADV_PAGEOUT)


def recomputed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call it without keeping its activations, and again when the gradient needs them."""
    if not torch.is_grad_enabled():
        return function(*arguments, **keywords)
    return checkpoint(function, *arguments, use_reentrant=False, **keywords)


def checkpoint_activations(layers: Iterable[nn.Module]) -> None:
    """transformers' own switch works only in training mode, which turns dropout on."""
    for layer in layers:
        layer.forward = partial(recomputed, layer.forward)
