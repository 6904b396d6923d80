"""A shard of a text file as blocks of valid UTF-8 that end where a line or a word does."""

import codecs
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tokengraft.corpus.shards import Shard
from tokengraft.corpus.streams import Damage, open_utf8
from tokengraft.text_encoding import ENCODING_KEY, SNIFF_BYTES, detect_encoding

BLOCK_BYTES = 4 << 20


class LineReader:
    """Reads a shard's lines in blocks, and can say on which line of the file it stands."""

    def __init__(self, shard: Shard, damage: Damage, whole_lines: bool) -> None:
        self._shard, self._damage, self._whole_lines = shard, damage, whole_lines
        self._first_byte = 0
        self._lines_before: int | None = None
        self._lines_read = 0
        self.position = shard.start

    def line_number(self, line_in_block: int) -> str:
        if self._lines_before is None:  # only damage makes it worth counting those
            self._lines_before, left = 0, self._first_byte
            with open_utf8(self._damage) as stream:
                while left > 0 and (data := stream.read(min(left, BLOCK_BYTES))):
                    self._lines_before += data.count(b"\n")
                    left -= len(data)
        return f"line {self._lines_before + self._lines_read + line_in_block + 1:,}"

    def blocks(self) -> Iterator[bytes]:
        pending: list[bytes] = []
        for data in self._own_bytes():
            cut = self._last_cut(data)
            if cut is None:
                pending.append(data)
                continue
            yield from self._checked(b"".join([*pending, data[:cut]]))
            pending = [data[cut:]]
        yield from self._checked(b"".join(pending))

    def _last_cut(self, data: bytes) -> int | None:
        for line_end in (b"\n", b"\r"):
            if (at := data.rfind(line_end, 0, None if line_end == b"\n" else -1)) >= 0:
                return at + 1
        if self._whole_lines or len(data) < BLOCK_BYTES // 2:
            return None
        if (at := data.rfind(b" ")) >= 0:
            return at
        return len(data) - next((n for n in (1, 2, 3, 4) if data[-n] & 0xC0 != 0x80), 0)

    def _own_bytes(self) -> Iterator[bytes]:
        """The bytes of the lines that begin within the shard's range."""
        start, end = self._shard.start, self._shard.end
        at, seeking = max(start - 1, 0), start > 0
        with open_utf8(self._damage, at) as stream:
            while data := stream.read(BLOCK_BYTES):
                self.position = stream.position
                if seeking:
                    skip = data.find(b"\n") + 1
                    at += skip or len(data)
                    if end is not None and at >= end:
                        return
                    if not skip:
                        continue
                    data, seeking, self._first_byte = data[skip:], False, at
                if end is not None and (last := data.find(b"\n", max(end - 1 - at, 0))) >= 0:
                    yield data[: last + 1]
                    return
                at += len(data)
                yield data

    def _checked(self, block: bytes) -> Iterator[bytes]:
        sound = block if _is_utf8(block) else self._without_damage(block)
        if sound:
            # Files that were joined end to end have their marks in the middle.
            yield sound.replace(codecs.BOM_UTF8, b"") if b"\xef" in sound else sound
        self._lines_read += int(np.count_nonzero(np.frombuffer(block, dtype=np.uint8) == 10))

    def _without_damage(self, block: bytes) -> bytes:
        """Blank the lines that are not valid, so that the others keep their numbers."""
        file = self._damage.file
        lines = block.split(b"\n")
        damaged = [n for n, line in enumerate(lines) if re.search(_BROKEN, _lenient(line))]
        if len(damaged) > 2 and file.encoding == "utf-8":
            rest = b"\n".join(lines[damaged[0] :])[:SNIFF_BYTES]
            detect_encoding(
                rest, f"{file.path}, from {self.line_number(damaged[0])},", None, ENCODING_KEY
            )
        for number in damaged:
            problem = (
                f"not valid {file.encoding.upper()} (if the file is in another, set `encoding`)"
            )
            self._damage.found(self.line_number(number), problem)
            lines[number] = b""
        return b"\n".join(lines)


_BROKEN = "[\udc80-\udcff]"


def _lenient(line: bytes) -> str:
    return line.decode(errors="surrogateescape")


def _is_utf8(block: bytes) -> bool:
    offsets = pa.py_buffer(np.array([0, len(block)], dtype=np.int64))
    text = pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(block)])
    try:
        text.validate(full=True)  # unlike `decode`, this lets other threads run
    except pa.ArrowInvalid:
        return False
    return True
