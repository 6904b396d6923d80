"""GGUF's header: its keys and values. Tensors are passed through untouched.

The `gguf` package makes several arrays of every token, which takes most of a minute and gigabytes
on a large vocabulary, and it trusts the sizes in a header.
"""

import mmap
import shutil
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tokengraft.errors import InputError

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_UINT32, _BOOL, _STRING, _ARRAY, _UINT64 = 4, 7, 8, 9, 10
_ARRAY_TYPES = {"uint8": 0, "int32": 5, "float32": 6}
_MAX_ITEMS = 20_000_000
_PLAIN_TENSORS = {0: "<f4", 1: "<f2", 30: "<u2"}


@dataclass(frozen=True)
class GgufTensor:
    shape: tuple[int, ...]  # the length of a row comes first
    kind: int
    offset: int


@dataclass(frozen=True)
class GgufHeader:
    path: Path | None
    values: Mapping[str, Any]
    raw: Mapping[str, bytes]  # each value as stored, with its type
    tensor_count: int = 0
    tensor_table: bytes = b""
    data_start: int = 0
    last_tensor_offset: int = 0
    tensors: Mapping[str, GgufTensor] = field(default_factory=dict)

    def rows(self, name: str, rows: Sequence[int]) -> np.ndarray | None:
        """Some rows of a matrix, unless it is absent, quantized or too short."""
        tensor = self.tensors.get(name)
        if not (self.path and tensor and tensor.kind in _PLAIN_TENSORS and len(tensor.shape) == 2):
            return None
        (width, length), dtype = tensor.shape, _PLAIN_TENSORS[tensor.kind]
        start = self.data_start + tensor.offset
        if (
            max(rows) >= length
            or start + width * length * np.dtype(dtype).itemsize > self.path.stat().st_size
        ):
            return None
        stored = np.memmap(self.path, dtype, "r", start, (length, width))[list(rows)]
        if stored.dtype == np.uint16:  # bfloat16 is the upper half of a float32
            return np.asarray((stored.astype(np.uint32) << 16).view(np.float32))
        return np.asarray(stored, dtype=np.float32)

    def write(self, output: Path, changes: Mapping[str, Any]) -> None:
        """A copy of the file with some keys set."""
        entries = {**self.raw, **{key: _packed(value) for key, value in changes.items()}}
        with output.open("wb") as file:
            file.write(struct.pack("<4sIQQ", b"GGUF", 3, self.tensor_count, len(entries)))
            file.writelines(_string(key) + value for key, value in entries.items())
            file.write(self.tensor_table)
            file.write(bytes(-file.tell() % self.values.get("general.alignment", 32)))
            if self.path and self.tensor_count:
                with self.path.open("rb") as source:
                    source.seek(self.data_start)
                    shutil.copyfileobj(source, file, 1 << 24)


def _string(text: str) -> bytes:
    data = text.encode(errors="surrogateescape")
    return struct.pack("<Q", len(data)) + data


def _packed(value: Any) -> bytes:
    if isinstance(value, bool):
        return struct.pack("<I?", _BOOL, value)
    if isinstance(value, int):
        return struct.pack("<II", _UINT32, value)
    if isinstance(value, str):
        return struct.pack("<I", _STRING) + _string(value)
    if isinstance(value, np.ndarray):
        return (
            struct.pack("<IIQ", _ARRAY, _ARRAY_TYPES[value.dtype.name], len(value))
            + value.tobytes()
        )
    return struct.pack("<IIQ", _ARRAY, _STRING, len(value)) + b"".join(map(_string, value))


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.at = data, 0

    def take(self, size: int) -> bytes:
        if size > min(len(self.data) - self.at, 1 << 28):
            raise ValueError(f"it claims {size:,} bytes at byte {self.at:,}")
        self.at += size
        return self.data[self.at - size : self.at]

    def count(self) -> int:
        count = int.from_bytes(self.take(8), "little")
        if count > min(len(self.data) - self.at, _MAX_ITEMS):
            raise ValueError(f"it claims {count:,} items at byte {self.at:,}")
        return count

    def value(self, kind: int, nested: bool = False) -> Any:
        if kind == _STRING:
            return self.take(self.count()).decode(errors="surrogateescape")
        if kind == _ARRAY and not nested:
            inner, count = self.value(_UINT32), self.count()
            if inner not in _SCALARS:
                return [self.value(inner, nested=True) for _ in range(count)]
            form = np.dtype("<" + _SCALARS[inner])
            return np.frombuffer(self.take(count * form.itemsize), dtype=form)
        if kind not in _SCALARS:
            raise ValueError(f"a value at byte {self.at:,} has the unknown type {kind}")
        return struct.unpack("<" + _SCALARS[kind], self.take(struct.calcsize(_SCALARS[kind])))[0]


def read_gguf_header(path: Path) -> GgufHeader:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _read(path, _Cursor(data))
    except ValueError as error:
        raise InputError(f"{path} is no whole GGUF file: {error}. Download it again.") from None


def _read(path: Path, cursor: _Cursor) -> GgufHeader:
    if cursor.take(4) != b"GGUF" or cursor.value(_UINT32) not in (2, 3):
        raise ValueError("it does not start as a little-endian one of version 2 or 3 does")
    tensor_count, key_count = cursor.count(), cursor.count()
    if max(tensor_count, key_count) > 1_000_000:
        raise ValueError(f"it claims {tensor_count:,} tensors and {key_count:,} keys")
    values, raw = {}, {}
    for _ in range(key_count):
        key, start = cursor.value(_STRING), cursor.at
        values[key] = cursor.value(cursor.value(_UINT32))
        raw[key] = cursor.data[start : cursor.at]
    start, tensors = cursor.at, {}
    for _ in range(tensor_count):
        name = cursor.value(_STRING)
        shape = np.frombuffer(cursor.take(8 * cursor.value(_UINT32)), "<u8").tolist()
        tensors[name] = GgufTensor(tuple(shape), cursor.value(_UINT32), cursor.value(_UINT64))
    last_offset = max((tensor.offset for tensor in tensors.values()), default=0)
    alignment = values.get("general.alignment", 32)
    if not isinstance(alignment, int) or not 0 < alignment <= 1 << 20:
        raise ValueError(f"it claims an alignment of {alignment}")
    table, data_start = cursor.data[start : cursor.at], cursor.at + -cursor.at % alignment
    return GgufHeader(path, values, raw, tensor_count, table, data_start, last_offset, tensors)
