"""The lines of a word list as rows of fields, however they are set apart."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tokengraft.corpus.csv_files import SEPARATORS, TITLE_ROWS, split_row
from tokengraft.corpus.lines import LineReader
from tokengraft.corpus.shards import Shard
from tokengraft.corpus.sources import data_files
from tokengraft.errors import InputError
from tokengraft.files.streams import without_compression
from tokengraft.recipe import Source

MAX_ENTRIES = 10_000_000
Row = tuple[int, list[str]]  # after its line's number
_NUMBER = re.compile(r"[-+]?(\d{1,3}([ \xa0\u202f',.]\d{3})+|\d+)([.,]\d+)?([eE][-+]?\d+)?")
_FIGURES = r"([-+]?\d+(?:[\xa0\u202f',.]\d+)*(?:[eE][-+]?\d+)?)"
_FIELDS = {
    "number": _FIGURES,
    "rank": r"(\d+)[.)]",
    "entry": r"(\S(?:.*\S)?)",
    "tag": r"[^\d\s]\S*",
}
# A line's fields where only spaces part them, as `uniq -c` and segmenters' dictionaries do.
_SPACED_LAYOUTS = [
    re.compile(layout.format_map(_FIELDS).replace(" ", r"[^\S\xa0\u202f]+"))
    for layout in (
        "{number} {entry} {number}",
        "{number} {number} {entry}",
        "{entry} {number} {number}",
        "{entry} {number}",
        "{number} {entry}",
        "{rank} {entry} {number}",
        "{rank} {entry}",
        "{entry} {number}(?: {tag})?",
    )
]
_LONGEST_LINE = 1 << 12  # that a layout is tried on
_HUNSPELL_SIZE = re.compile(r"\d+\s*(#|$)")
_FLAGGED = re.compile(r"[^\s/]+/[\w,]+")


def is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def list_rows(path: Path, encoding: str | None) -> list[Row]:
    file, *others = data_files(Source(files=(str(path),), encoding=encoding))
    if others or file.format not in ("text", "csv"):
        kind = "an archive of several files" if others else file.format
        raise InputError(f"{path} is {kind}, not a list. Save it as text, an entry a line.")
    lines = []
    # As a table, it is read in whole lines.
    for number, line in enumerate(LineReader(Shard(replace(file, format="csv"))).lines(), 1):
        if line.strip(SEPARATORS + ' "\r\n') and not re.match(r"#(\s|$)|\"?sep=.\"?\s*$", line):
            lines.append((number, line.strip(" \r\n")))
        if len(lines) > MAX_ENTRIES:
            raise InputError(f"{path} has over {MAX_ENTRIES:,} entries. Keep the most frequent.")
    sample = [line for _, line in lines[:: len(lines) // 500 + 1]]
    if _is_hunspell(sample, file.name):
        entries = lines[1:] if _HUNSPELL_SIZE.match(sample[0]) else lines
        stems = ((n, re.split(r"(?<!\\)/|\t| \w\w:", line)[0]) for n, line in entries)
        return [(number, [stem.replace("\\/", "/")]) for number, stem in stems]
    split = _splitter([line for _, line in lines[: 4 * TITLE_ROWS]])
    return [(number, split(line)) for number, line in lines]


def _is_hunspell(sample: Sequence[str], name: str) -> bool:
    """By two of its three signs: flags, a size and its name. `km/h` alone may well be a word."""
    flagged = sum(bool(_FLAGGED.fullmatch(line)) for line in sample)
    is_sized = bool(sample and _HUNSPELL_SIZE.match(sample[0]))
    if bool(flagged) + is_sized + without_compression(name).lower().endswith(".dic") > 1:
        return True
    if flagged > 1 and 2 * flagged >= len(sample) and sample[0].casefold() != "word":
        raise InputError(
            f"{name}: what follows the slash in '{next(filter(_FLAGGED.fullmatch, sample))[:40]}' "
            "may be hunspell's flags. If so, end the name of the file with .dic; if it is "
            "part of the word, put `word` on a first line."
        )
    return False


def _splitter(sample: Sequence[str]) -> Callable[[str], list[str]]:
    """By a separator or layout that sets most counts apart, else a separator of most lines."""
    for separator in SEPARATORS:
        rows = (_separated(line, separator) for line in sample)
        if 0 < 2 * sum(len(row) > 1 and any(map(is_number, row)) for row in rows) >= len(sample):
            return lambda line: _separated(line, separator)
    body = sample[1:] if sample and re.search(r"(?i)\b(count|freq|rank)", sample[0]) else sample
    fits = [sum(bool(_spaced(line, layout)) for line in body) for layout in _SPACED_LAYOUTS]
    if 0 < max(fits) >= 0.7 * len(body):
        layout = next(
            it for it, n in zip(_SPACED_LAYOUTS, fits, strict=True) if n > 0.95 * max(fits)
        )
        return lambda line: _spaced(line, layout) or line.split(None, layout.groups - 1)
    common = next((s for s in SEPARATORS if 2 * sum(s in x for x in sample) > len(sample)), "\t")
    return lambda line: _separated(line, common)


def _spaced(line: str, layout: re.Pattern[str]) -> list[str]:
    match = layout.fullmatch(line.strip()) if len(line) < _LONGEST_LINE else None
    return list(match.groups()) if match else []


def _separated(line: str, separator: str) -> list[str]:
    quoted = line.count('"') % 2 == 0 and '"' in line
    return [f.strip() for f in (split_row(line, separator) if quoted else line.split(separator))]
