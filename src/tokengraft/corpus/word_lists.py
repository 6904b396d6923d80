"""Lists of words, with or without counts, as people and spreadsheets save them."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from tokengraft.corpus.csv_files import TITLE_ROWS
from tokengraft.corpus.list_rows import Row, is_number, list_rows
from tokengraft.errors import InputError

_WORD_HEADERS = frozenset("word term token name text lemma form wordform entry phrase".split())  # noqa: SIM905
_COUNT_HEADERS = re.compile(r"count|freq|weight|occurr")
_RANK_HEADERS = re.compile(r".*(rank|ранг).*|(.*[\W_])?(id|index|row|no|nr)\.?|[#№].*|unnamed.*")
_BROKEN_COUNT = re.compile(r"nan|-?inf\w*|n/a|null|none|#[\w/]+[!?]?", re.IGNORECASE)
_TOTAL = re.compile(
    r"(?i)\b(sub)?tota[la]|^(sum|summe|suma|somme|gesamt\w*|insgesamt|razem|celkem|toplam|ukupno"
    r"|разом|[ву]сього|сума|итого|всего|сумма|σύνολο|合[计計]|总计|總計|합계)\W*$"
)


def read_word_list(path: Path, encoding: str | None, column: str | None = None) -> dict[str, float]:
    """Each entry with its count, in the file's order. Without counts, each counts 1."""
    entries = _entries(list_rows(path, encoding), path, column)
    if not entries:
        raise InputError(f"{path} lists no words. Write one entry a line.")
    return entries


def _entries(rows: list[Row], path: Path, column: str | None) -> dict[str, float]:
    first = next((i for i, (_, f) in enumerate(rows[:TITLE_ROWS]) if _is_counted(f)), None)
    if first is not None and 2 * sum(_is_counted(f) for _, f in rows[:500]) < len(rows[:500]):
        first = None
    top = rows[: first if first is not None else 5]
    header_at, word_at = _header(top, column, counted=first is not None)
    if column and word_at is None:
        raise InputError(f"{path} has no column '{column}'. Set `column` to one in its header.")
    if first is None:
        return _uncounted(rows[header_at + 1 :], word_at)
    # A first entry with a broken count must not pass for a header.
    if header_at >= 0:
        first = header_at + 1
    while first and any(map(_BROKEN_COUNT.fullmatch, rows[first - 1][1][1:])):
        first -= 1
    body, header = rows[first:], rows[first - 1][1] if first else []
    width = max(len(fields) for _, fields in body[:500])
    columns = [[f[i] for _, f in body[:500] if i < len(f) and f[i]] for i in range(width)]
    numeric = [i for i, c in enumerate(columns) if c and 2 * sum(map(is_number, c)) > len(c)]
    if word_at is None:
        word_at = next((i for i in range(width) if i not in numeric and columns[i]), 0)
    names = [name.casefold() for name in header] + [""] * width
    counts = [i for i in numeric if i != word_at and not _is_rank(names[i], columns[i])]
    if numeric and not counts:
        return _uncounted([row for row in body if row[1] != header], word_at)
    named = [i for i in counts if _COUNT_HEADERS.search(names[i]) or names[i] == "n"]
    count_at = (named or [i for i in counts if i > word_at] or counts or [1])[0]
    return _counted(body, word_at, count_at, header, path)


def _uncounted(rows: list[Row], word_at: int | None) -> dict[str, float]:
    words = (w for _, f in rows for w in (f if word_at is None else f[word_at : word_at + 1]))
    return dict.fromkeys(filter(None, words), 1.0)


def _is_rank(name: str, values: Sequence[str]) -> bool:
    """Whether a column numbers the rows: by its name, or since it mostly rises by one."""
    if _RANK_HEADERS.fullmatch(name):
        return True
    if _COUNT_HEADERS.search(name) or not all(re.fullmatch(r"\d{1,15}", v) for v in values):
        return False
    steps = [after - before for before, after in pairwise(map(int, values))]
    return len(steps) > 1 and min(steps) >= 0 and 2 * steps.count(1) > len(steps)


def _is_counted(fields: list[str]) -> bool:
    return len(fields) > 1 and any(map(is_number, fields)) and not all(map(is_number, fields))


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
        if not is_number(count) or count.startswith("-"):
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
    if (
        len(entries) > 2
        and _TOTAL.search(last)
        and math.isclose(2 * entries[last], sum(entries.values()))
    ):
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
