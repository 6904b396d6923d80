"""safetensors checkpoints, read and patched row by row, without torch or loading the model."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tokengraft.errors import InputError
from tokengraft.files import locate, parse_json, read_json, refuse_placeholder
from tokengraft.formats.loading import TOKENIZER_PATTERNS

_STORED_AS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_MAX_HEADER_BYTES = 100 << 20
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_INPUT = re.compile(
    r"(^|\.)(embed_tokens\w*|wte|(word|tok|token)_embeddings?|embed_in|shared|embeddings?)\.weight$"
)
_OUTPUT = re.compile(
    r"(^|\.)(lm_head(\.decoder|\.linear)?|embed_out|output|output_layer|proj_out|vocab_projector"
    r"|predictions(\.decoder)?|generator_lm_head|ff_out)\.(weight|bias)$|(^|\.)final_logits_bias$"
)
_QUANTIZED = re.compile(r"\.(qweight|qzeros|absmax|quant_map|weight_scale\w*|SCB|scales)$")


@dataclass(frozen=True)
class Tensor:
    name: str
    file: str
    dtype: str
    shape: tuple[int, ...]
    start: int  # in the file

    @property
    def rows(self) -> int:
        return prod(self.shape) // self.width

    @property
    def width(self) -> int:
        return self.shape[1] if len(self.shape) == 2 and self.shape[0] > 1 else 1

    @property
    def is_input(self) -> bool:
        return bool(_INPUT.search(self.name))

    def _runs(self, file: BinaryIO, rows: np.ndarray) -> Iterator[slice]:
        """Seek to each run of consecutive rows in turn."""
        edges = np.flatnonzero(np.diff(rows, prepend=-2, append=-2) != 1).tolist()
        row_bytes = self.width * np.dtype(_STORED_AS[self.dtype]).itemsize
        for first, end in pairwise(edges):
            file.seek(self.start + int(rows[first]) * row_bytes)
            yield slice(first, end)

    def read_rows(self, folder: Path, rows: np.ndarray) -> np.ndarray:
        stored = np.empty((len(rows), self.width), dtype=_STORED_AS[self.dtype])
        with (folder / self.file).open("rb") as file:
            for run in self._runs(file, rows):
                file.readinto(stored[run].data)
        if self.dtype == "BF16":
            return (stored.astype(np.uint32) << 16).view(np.float32)
        return stored.astype(np.float32, copy=False)

    def write_rows(self, folder: Path, rows: np.ndarray, values: np.ndarray) -> None:
        if self.dtype == "BF16":  # the upper half of a float32, rounded to the nearest even
            bits = np.ascontiguousarray(values, dtype=np.float32).view(np.uint32)
            values = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        stored = np.ascontiguousarray(values, dtype=_STORED_AS[self.dtype])
        with (folder / self.file).open("r+b") as file:
            for run in self._runs(file, rows):
                file.write(stored[run].data)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    config: Mapping[str, Any]
    files: tuple[str, ...]  # the shards, and their index if there is one
    tensors: Mapping[str, Tensor]

    @property
    def size(self) -> int:
        return sum((self.folder / name).stat().st_size for name in self.files)

    def copy_file(self, name: str, folder: Path) -> int:
        """Copy one of `files`, and return its size."""
        shutil.copyfile(self.folder / name, folder / name)
        return (folder / name).stat().st_size

    def vocabulary_tensors(self, least_rows: int) -> list[Tensor]:
        """Every tensor with a row per token: embeddings first, then heads and their biases."""
        named = [t for t in self.tensors.values() if t.is_input or _OUTPUT.search(t.name)]
        found = [t for t in named if len(t.shape) in (1, 2) and t.shape and t.rows >= least_rows]
        inputs = [tensor for tensor in found if tensor.is_input and len(tensor.shape) == 2]
        if not inputs:
            raise InputError(
                f"{self.name} has no input embedding of {least_rows:,} rows or more under a known "
                "name. Check that it is this tokenizer's model, in transformers' layout."
            )
        rows = inputs[0].rows
        # A head may be padded otherwise than the embedding, but not by much.
        found = [tensor for tensor in found if abs(tensor.rows - rows) <= rows // 8]
        for tensor in found:
            if tensor.dtype not in _STORED_AS:
                raise InputError(
                    f"{self.name} is quantized: {tensor.name} is {tensor.dtype}. Use its "
                    "bf16, fp16 or fp32 weights."
                )
        if rows not in _other_sizes(self.config):
            stray = [t.name for t in self.tensors.values() if rows in t.shape and t not in found]
            if stray:
                raise InputError(
                    f"{self.name}: {stray[0]} has an entry for each token, but is no embedding or "
                    "head known here, so it would keep the old tokens' values. Please report "
                    "the model."
                )
        return sorted(found, key=lambda tensor: (not tensor.is_input, tensor.name))


def _other_sizes(config: Mapping[str, Any]) -> set[int]:
    """The model's other dimensions, with the multiples of them that fused layers have."""
    sizes: set[int] = set()
    for key, value in config.items():
        if isinstance(value, dict):
            sizes |= _other_sizes(value)
        elif type(value) is int and "vocab" not in key and "token" not in key:
            sizes |= {value * factor for factor in (1, 2, 3, 4)}
    return sizes


def open_checkpoint(reference: str | Path) -> Checkpoint:
    name = str(reference)
    folder = locate(reference, (*TOKENIZER_PATTERNS, "*.json", "model*.safetensors"))
    if not folder.is_dir():
        raise InputError(f"{name} is a file. Name the folder of a model in safetensors.")
    config = (
        read_json(folder / "config.json", _MAX_HEADER_BYTES)
        if (folder / "config.json").exists()
        else {}
    )
    indexes = sorted(
        folder.glob("*.safetensors.index.json"), key=lambda p: not p.name.startswith("model")
    )
    shards = sorted(path.name for path in folder.glob("*.safetensors"))
    if "model.safetensors" in shards:  # which transformers reads first
        shards, indexes = ["model.safetensors"], []
    listed = read_json(indexes[0], _MAX_HEADER_BYTES).get("weight_map", {}) if indexes else {}
    shards = sorted(set(map(str, listed.values()))) or shards
    if not shards:
        pickled = [p.name for p in folder.iterdir() if p.suffix in _PICKLES]
        cause = (
            f"only pickled weights ({pickled[0]}), which are never loaded"
            if pickled
            else "no weights"
        )
        raise InputError(f"{name} has {cause}. Save the model in safetensors first.")
    for shard in [*shards, *_siblings(shards)]:
        if os.path.basename(shard) != shard or not (folder / shard).is_file():
            raise InputError(f"{name} lacks its shard {shard}. Download the model again.")
    tensors = {tensor.name: tensor for shard in shards for tensor in _read_header(folder / shard)}
    if absent := [tensor for tensor in listed if tensor not in tensors]:
        raise InputError(f"{name} lacks {absent[0]}, which its index lists. Download it again.")
    quantized = config.get("quantization_config") or config.get("quantization")
    if quantized or any(map(_QUANTIZED.search, tensors)):
        raise InputError(
            f"{name} is quantized. Use its bf16, fp16 or fp32 weights, and quantize afterwards."
        )
    return Checkpoint(name, folder, config, (*shards, *(p.name for p in indexes[:1])), tensors)


def _siblings(shards: list[str]) -> Iterator[str]:
    """All the shards that a name such as model-00001-of-00003 promises."""
    if match := re.fullmatch(r"(.*-)(\d{1,6})(-of-(\d{1,6})\.safetensors)", shards[0]):
        for number in range(1, int(match[4]) + 1):
            yield f"{match[1]}{number:0{len(match[2])}d}{match[3]}"


def _read_header(path: Path) -> list[Tensor]:
    damaged = InputError(f"{path} is truncated or not a safetensors file. Download it again.")
    size = path.stat().st_size
    with path.open("rb") as file:
        refuse_placeholder(file.read(200), str(path))
        file.seek(0)
        length = int.from_bytes(file.read(8), "little")
        if not 0 < length <= min(size - 8, _MAX_HEADER_BYTES):
            raise damaged
        header = parse_json(file.read(length), f"the header of {path}")
    try:
        tensors = []
        for name, entry in header.items():
            if name == "__metadata__":
                continue
            (start, end), shape = entry["data_offsets"], tuple(entry["shape"])
            stored = _STORED_AS.get(entry["dtype"])
            expected = prod(shape) * np.dtype(stored).itemsize if stored else end - start
            if start < 0 or end - start != expected or 8 + length + end > size:
                raise damaged
            tensors.append(Tensor(name, path.name, entry["dtype"], shape, 8 + length + start))
    except (AttributeError, KeyError, TypeError, ValueError):
        raise damaged from None
    return tensors
