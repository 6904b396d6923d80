"""Lists of words, with or without counts, as people and spreadsheets save them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tokengraft.corpus.data_files import Damage, describe_file
from tokengraft.corpus.lines import LineReader
from tokengraft.corpus.shards import Shard
from tokengraft.corpus.tables import SEPARATORS, TITLE_ROWS, split_row, text_lines
from tokengraft.errors import InputError
from tokengraft.recipe import Source

MAX_ENTRIES = 10_000_000
_WORD_HEADERS = frozenset("word term token name text lemma form wordform entry phrase".split())  # noqa: SIM905
_COUNT_HEADERS = re.compile(r"count|freq|weight|occurr|^n$")
_NUMBER = re.compile(r"[-+]?(\d{1,3}([ \xa0\u202f',.]\d{3})+|\d+)([.,]\d+)?([eE][-+]?\d+)?")
_BROKEN_COUNT = re.compile(r"nan|-?inf\w*|n/a|null|none|#[\w/]+[!?]?", re.IGNORECASE)
_SPACES = " "
Row = tuple[int, list[str]]


def read_word_list(path: Path, encoding: str | None, column: str | None = None) -> dict[str, float]:
    """Each entry with its count, in the file's order. Without counts, each counts 1."""
    file = describe_file(str(path), Source(files=(str(path),), encoding=encoding))
    if file.format not in ("text", "csv"):
        raise InputError(f"{path} is {file.format}, not a list. Save it as text, an entry a line.")
    file = replace(file, format="text")
    lines = []
    for number, line in enumerate(text_lines(LineReader(Shard(file), Damage(file), True)), 1):
        if line.strip(SEPARATORS + ' "\r\n') and not re.match(r"#(\s|$)|\"?sep=.\"?\s*$", line):
            lines.append((number, line.rstrip("\r\n")))
        if len(lines) > MAX_ENTRIES:
            raise InputError(f"{path} has over {MAX_ENTRIES:,} entries. Keep the most frequent.")
    separator = _separator([line for _, line in lines[: 4 * TITLE_ROWS]])
    rows = [(number, _fields(line, separator)) for number, line in lines]
    entries = _entries(rows, path, column)
    if not entries:
        raise InputError(f"{path} lists no words. Write one entry a line.")
    return entries


def _is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def _fields(line: str, separator: str) -> list[str]:
    if separator == _SPACES:  # "word 12", or "12 word" as `uniq -c` prints it
        words = line.split()
        if len(words) > 1 and _is_number(words[-1]):
            return [" ".join(words[:-1]), words[-1]]
        return line.strip().split(None, 1)
    quoted = line.count('"') % 2 == 0 and '"' in line
    fields = split_row(line, separator) if quoted else line.split(separator)
    return [field.strip() for field in fields]


def _separator(sample: Sequence[str]) -> str:
    """The first separator that sets most counts apart; failing that, one that most lines hold."""
    for separator in SEPARATORS + _SPACES:
        split = [_fields(line, separator) for line in sample]
        counted = sum(len(fields) > 1 and any(map(_is_number, fields)) for fields in split)
        if counted and counted >= len(sample) * (0.7 if separator == _SPACES else 0.5):
            return separator
    common = (s for s in SEPARATORS if 2 * sum(s in line for line in sample) > len(sample))
    return next(common, "\t")


def _entries(rows: list[Row], path: Path, column: str | None) -> dict[str, float]:
    first = next((i for i, (_, f) in enumerate(rows[:TITLE_ROWS]) if _is_counted(f)), None)
    if first is not None and 2 * sum(_is_counted(f) for _, f in rows[:500]) < len(rows[:500]):
        first = None
    top = rows[: first if first is not None else 5]
    header_at, word_at = _header(top, column, counted=first is not None)
    if column and word_at is None:
        raise InputError(f"{path} has no column '{column}'. Set `column` to one in its header.")
    if first is None:
        body = rows[header_at + 1 :]
        words = [w for _, f in body for w in (f if word_at is None else f[word_at : word_at + 1])]
        return dict.fromkeys(filter(None, words), 1.0)
    # A first entry with a broken count must not pass for a header.
    if header_at >= 0:
        first = header_at + 1
    while first and any(map(_BROKEN_COUNT.fullmatch, rows[first - 1][1][1:])):
        first -= 1
    body = rows[first:]
    width = max(len(fields) for _, fields in body[:500])
    columns = [[f[i] for _, f in body[:500] if i < len(f) and f[i]] for i in range(width)]
    numeric = [i for i, c in enumerate(columns) if c and 2 * sum(map(_is_number, c)) > len(c)]
    if word_at is None:
        word_at = next((i for i in range(width) if i not in numeric and columns[i]), 0)
    names = rows[first - 1][1] if first else []
    named = [i for i in numeric if i < len(names) and _COUNT_HEADERS.search(names[i].casefold())]
    after = [i for i in numeric if i > word_at]
    count_at = (named or after or numeric or [1])[0]
    return _counted(body, word_at, count_at, names, path)


def _is_counted(fields: list[str]) -> bool:
    return len(fields) > 1 and any(map(_is_number, fields)) and not all(map(_is_number, fields))


def _header(rows: list[Row], column: str | None, counted: bool) -> tuple[int, int | None]:
    """The row of the header and its column of words, or (-1, None)."""
    wanted = {column.casefold()} if column else _WORD_HEADERS | {f"{h}s" for h in _WORD_HEADERS}
    for index, (_, fields) in enumerate(rows):
        at = next((i for i, field in enumerate(fields) if field.casefold() in wanted), None)
        # In a bare list, "name" further down is an entry, unless a blank line sets it apart.
        set_apart = index == 0 or rows[index][0] > rows[index - 1][0] + 1 or len(fields) > 1
        if at is not None and (counted or column or set_apart):
            return index, at
    return -1, None


def _counted(
    rows: list[Row], word_at: int, count_at: int, header: list[str], path: Path
) -> dict[str, float]:
    pairs = []
    for number, fields in rows:
        if fields == header:
            continue
        word, count = (fields[i] if i < len(fields) else "" for i in (word_at, count_at))
        if not _is_number(count) or count.startswith("-"):
            raise InputError(
                f"{path}, line {number:,}: '{count[:40]}' is not a count, as the other lines "
                "have. Give the line a count of 0 or more, or remove it."
            )
        pairs.append((number, word, count))
    grouping = _grouping(pairs, path)
    entries: dict[str, float] = {}
    for _, word, count in pairs:
        value = float(re.sub(f"[ \xa0\u202f'{grouping}]", "", count).replace(",", "."))
        if word and 0 < value < 1e18:
            entries[word] = entries.get(word, 0.0) + value
    last = next(reversed(entries), "")
    if len(entries) > 3 and 2 * entries[last] == sum(entries.values()) and not last.islower():
        del entries[last]  # a spreadsheet's row of totals
    return entries


def _grouping(pairs: list[tuple[int, str, str]], path: Path) -> str:
    """Which of comma and point only groups thousands in this file."""
    grouping = ""
    for mark in ",.":
        marked = [(number, count) for number, _, count in pairs if mark in count]
        grouped = rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+"
        if not all(re.fullmatch(rf"{grouped}([^\d{mark}]\d+)?", count) for _, count in marked):
            continue
        others = [count for _, _, count in pairs if mark not in count]
        # Decimals would not all have three places while small whole numbers have none.
        certain = any(
            count.count(mark) > 1 or re.search(rf"\{mark}.*[,.]", count) for _, count in marked
        )
        if marked and not certain and others:
            number, count = marked[0]
            raise InputError(
                f"{path}, line {number:,}: '{count}' may be a fraction or have a thousands "
                "separator. Save the counts without separators."
            )
        grouping += mark * bool(marked)
    return grouping
