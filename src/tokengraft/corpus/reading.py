"""The text of shards and sources, in blocks or in lines."""

import random
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tokengraft.corpus.data_files import Damage
from tokengraft.corpus.lines import LineReader
from tokengraft.corpus.shards import Shard, plan_shards
from tokengraft.corpus.sources import data_files
from tokengraft.corpus.tables import columnar_blocks, csv_blocks, json_blocks
from tokengraft.errors import InputError
from tokengraft.recipe import Source
from tokengraft.recipe.schema import HeldOut

HELD_OUT_BYTES = 16_000_000  # per text, unless the source sets its own `limit`
_SAMPLE_REACH = 4  # a sample is drawn from this many times its size of text


class ShardText:
    """A shard's text as blocks of UTF-8, up to its limit."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.damage = Damage(shard.file)
        self._reader = LineReader(shard, self.damage, whole_lines=shard.file.format != "text")

    @property
    def consumed(self) -> int:
        """Bytes of the shard on disk that have been read, as far as that is known."""
        return min(self._reader.position - self.shard.start, self.shard.size)

    def __iter__(self) -> Iterator[bytes]:
        left = self.shard.limit
        for block in self._blocks():
            if left is not None and len(block) >= left:
                yield block[: _end_of_line(block, left)]
                return
            left = None if left is None else left - len(block)
            yield block

    def _blocks(self) -> Iterator[bytes]:
        match self.shard.file.format:
            case "text":
                return self._reader.blocks()
            case "jsonl":
                return json_blocks(self._reader, self.damage)
            case "csv":
                return csv_blocks(self._reader, self.damage)
        return columnar_blocks(self.damage)


def _end_of_line(block: bytes, near: int) -> int:
    """Where to stop for a limit: at the end of that line or, in a very long one, of the word."""
    for pattern in (rb"[\r\n]", rb"\s", rb"[^\x80-\xbf]"):
        if found := re.compile(pattern).search(block, near - 1, near + (1 << 16)):
            return found.start()
    return len(block)


def text_blocks(source: Source) -> Iterator[bytes]:
    """All of a source of running text."""
    if source.text:
        yield source.text.encode()
        return
    for shard in plan_shards(data_files(source), source.limit):
        yield from ShardText(shard)


def _lines_of(text: str) -> list[str]:
    return [line for line in map(str.strip, re.split("[\r\n]+", text)) if line]


def _shard_lines(shards: Sequence[Shard]) -> Iterator[str]:
    for shard in shards:
        for block in ShardText(shard):
            yield from _lines_of(block.decode())


def held_out_texts(source: Source) -> dict[str, list[str]]:
    """The non-empty lines of each file of a source, by path; a data set is one text."""
    if not source.is_running_text:
        raise InputError(f"{source.label} is no running text. Name files or a dataset.")
    if source.text:
        return {"text": _lines_of(source.text)}
    files = data_files(source)
    whole = "text" if source.texts else source.dataset
    groups = {whole: files} if whole else {file.path: [file] for file in files}
    limit = source.limit // len(groups) + 1 if source.limit else HELD_OUT_BYTES
    texts = {name: list(_shard_lines(plan_shards(group, limit))) for name, group in groups.items()}
    for name, lines in texts.items():
        if not lines:
            raise InputError(f"{name} holds no text to measure on. Name a file with some.")
    return texts


def short_names(paths: Sequence[str]) -> list[str]:
    """File names, with as many folders as it takes to tell them apart."""
    for depth in range(1, 4):
        names = ["/".join(Path(path).parts[-depth:]) for path in paths]
        if len(set(names)) == len(set(paths)):
            return names
    return list(paths)


def sample_lines(source: Source, size: int) -> list[bytes]:
    """A seeded sample of about `size` bytes of lines, from all over a source."""
    if source.text:
        return [line.encode() for line in _lines_of(source.text)]
    reach = min(source.limit or _SAMPLE_REACH * size, _SAMPLE_REACH * size)
    draw = random.Random(0).random
    kept: list[tuple[float, bytes]] = []
    held, ceiling = 0, 1.0
    for shard in plan_shards(data_files(source), reach):
        for block in ShardText(shard):
            for line in filter(bytes.strip, block.splitlines()):
                if (lot := draw()) < ceiling:
                    kept.append((lot, line))
                    held += len(line)
            while held > size and len(kept) > 1:
                ceiling *= 0.9
                kept = [entry for entry in kept if entry[0] < ceiling] or kept[:1]
                held = sum(len(line) for _, line in kept)
    return [line for _, line in kept]


def read_held_out(sources: Sequence[Source]) -> list[HeldOut]:
    found = [(path, lines, s) for s in sources for path, lines in held_out_texts(s).items()]
    paths, inline = [path for path, _, _ in found], 0
    if paths.count("text") > 1:
        paths = [f"text {(inline := inline + 1)}" if path == "text" else path for path in paths]
    named = zip(short_names(paths), found, strict=True)
    return [HeldOut(name, lines, source) for name, (_, lines, source) in named]
