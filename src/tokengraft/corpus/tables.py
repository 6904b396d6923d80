"""The text column of JSON Lines, CSV, Parquet and Arrow files, as blocks of lines."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tokengraft.arrays.arrow import ragged_rows
from tokengraft.corpus.data_files import Damage, DataFile
from tokengraft.corpus.lines import BLOCK_BYTES, LineReader
from tokengraft.errors import InputError, first_line, suggestion
from tokengraft.files.streams import READ_ERRORS, open_raw

TITLE_ROWS = 50  # how far down a header is looked for
SEPARATORS = "\t;,|"
_NO_SEPARATOR = "\x1f"


def pick_column(names: Sequence[str], place: str, column: str | None) -> str:
    """The column that the source names, else `text`, else the only one."""
    wanted = column or "text"
    matches = [name for name in names if name.strip().casefold() == wanted.casefold()]
    if wanted in names or matches:
        return wanted if wanted in names else matches[0]
    if len(names) == 1 and not column:
        return names[0]
    raise InputError(
        f"{place} has no text column '{wanted}'.{suggestion(wanted, names)} Set `column` to "
        f"one of: {', '.join(name[:40] for name in names[:20]) or 'none'}. For a list of words "
        "and counts use `frequencies`, and for plain text `format: text`."
    )


def _joined(column: pa.Array | pa.ChunkedArray) -> bytes:
    texts = column.drop_null().cast(pa.large_string())
    empty, line_break = (pa.scalar(text, pa.large_string()) for text in ("", "\n"))
    lines = pc.binary_join_element_wise(texts, empty, line_break)
    chunks = lines.chunks if isinstance(lines, pa.ChunkedArray) else [lines]
    return b"".join(ragged_rows(chunk).values.tobytes() for chunk in chunks)


def json_blocks(reader: LineReader, damage: Damage) -> Iterator[bytes]:
    import pyarrow.json

    column, found = None, False
    for block in reader.blocks():
        column = column or _json_column(block, damage.file)
        try:
            schema = pa.schema([(column or "text", pa.large_string())])
            table = pyarrow.json.read_json(
                pa.BufferReader(block),
                pyarrow.json.ReadOptions(
                    use_threads=False, block_size=min(len(block) + 1, 2**31 - 1)
                ),
                pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
            text = _joined(table.column(0))
        except pa.ArrowException:
            text = b"".join(_json_line_by_line(block, column or "text", reader))
        found |= bool(text)
        yield text
    if column and not found and not damage.skipped:
        raise InputError(f"{damage.file.path} has no text in '{column}'. Set `column`.")


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        return error


def _json_column(block: bytes, file: DataFile) -> str | None:
    if re.match(rb"\s*(\[\s*[{\"]|\{\s*\n)", block):
        raise InputError(
            f"{file.path} is one JSON document, not JSON Lines. Write one object a line, for "
            "instance with `jq -c '.[]'`."
        )
    rows = (_parsed(line) for line in islice(io.BytesIO(block), 200))
    items = [item for row in rows if isinstance(row, dict) for item in row.items()]
    names = [key for key, value in items if isinstance(value, str | None)]
    return pick_column(list(dict.fromkeys(names)), file.path, file.column) if items else None


def _json_line_by_line(block: bytes, column: str, reader: LineReader) -> Iterator[bytes]:
    for number, line in enumerate(block.split(b"\n")):
        row = _parsed(line) if line.strip() else None
        if row is None:
            continue
        text = row.get(column) if isinstance(row, dict) else None
        if not isinstance(row, dict):
            reader.damaged(number, "not a whole JSON object")
        elif not isinstance(text, str | None) or re.search("[\ud800-\udfff]", text or ""):
            reader.damaged(number, f"'{column}' does not hold valid text")
        elif text is not None:
            yield text.encode() + b"\n"


def text_lines(reader: LineReader) -> Iterator[str]:
    return chain.from_iterable(io.StringIO(block.decode(), newline="") for block in reader.blocks())


def csv_blocks(reader: LineReader, damage: Damage) -> Iterator[bytes]:
    csv.field_size_limit(2**31 - 1)
    lines = text_lines(reader)
    head = list(islice(lines, 4 * TITLE_ROWS))
    if not any(line.strip() for line in head):
        return
    header_line, separator, names = _find_header(head, damage.file)
    column = names.index(
        pick_column([name for name in names if name.strip()], damage.file.path, damage.file.column)
    )
    body = head[header_line + 1 :]
    quoting = csv.QUOTE_NONE if separator == "\t" and _has_bare_quotes(body) else csv.QUOTE_MINIMAL
    rows = csv.reader(chain(body, lines), delimiter=separator, quoting=quoting, strict=True)  # type: ignore[arg-type]
    texts: list[str] = []
    size = 0
    while True:
        place = header_line + rows.line_num + 2
        try:
            row = next(rows, None)
        except csv.Error as error:
            damage.found(f"line {place:,}", f"a quote is out of place ({error})")
            continue
        if row is None or size > BLOCK_BYTES:
            yield "".join(texts).encode()
            texts, size = [], 0
        if row is None:
            return
        if any(row[len(names) :]) or (len(row) <= column and any(map(str.strip, row))):
            damage.found(f"line {place:,}", f"{len(row)} fields where the header has {len(names)}")
        elif len(row) > column and row != names:
            texts.append(row[column] + "\n")
            size += len(row[column])


def split_row(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]


def _find_header(head: Sequence[str], file: DataFile) -> tuple[int, str, list[str]]:
    """The first line that names the text column, below any title; else the first line."""
    wanted = (file.column or "text").casefold()
    filled = [(number, line) for number, line in enumerate(head[:TITLE_ROWS]) if line.strip()]
    for number, line in filled:
        for separator in _NO_SEPARATOR + SEPARATORS:
            names = split_row(line, separator)
            if wanted in (name.strip().casefold() for name in names):
                return number, separator, names
    number, line = filled[0] if filled else (0, "")
    names = max((split_row(line, separator) for separator in SEPARATORS), key=len)
    # Without a known name, a lone first line may as well be text as a header.
    pick_column([*names, "..."] if len(names) == 1 else names, file.path, file.column)
    return number, _NO_SEPARATOR, names


def _has_bare_quotes(lines: Iterable[str]) -> bool:
    """Whether tab-separated lines use quotes as text, as most that programs write do."""
    try:
        for _ in csv.reader(lines, delimiter="\t", strict=True):
            pass
    except csv.Error as error:
        return "expected after" in str(error)
    return False


def columnar_blocks(damage: Damage) -> Iterator[bytes]:
    file = damage.file
    rows = 0
    try:
        with open_raw(file.path, file.token) as raw:
            for column in _parquet(raw, file) if file.format == "parquet" else _arrow(raw, file):
                column.validate(full=True)
                rows += len(column)
                yield _joined(column)
    except READ_ERRORS as error:
        problem = f"the {file.format} file is cut short or damaged ({first_line(error)})"
        damage.found(f"after row {rows:,}", problem)


def _text_column(schema: pa.Schema, file: DataFile) -> str:
    if b"tokengraft" in (schema.metadata or {}):
        raise InputError(f"{file.path} holds counts, not text. Name it under `counts`.")
    return pick_column(
        [field.name for field in schema if _holds_text(field.type)], file.path, file.column
    )


def _holds_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.null())


def _parquet(raw: Any, file: DataFile) -> Iterator[pa.Array]:
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
    name = _text_column(parquet.schema_arrow, file)
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    row_bytes = sum(group.total_byte_size for group in groups) // max(parquet.metadata.num_rows, 1)
    rows = min(max(BLOCK_BYTES // (row_bytes + 1), 1), 8192)
    for batch in parquet.iter_batches(rows, columns=[name], use_threads=False):
        yield batch.column(0)


def _arrow(raw: Any, file: DataFile) -> Iterator[pa.Array]:
    is_file = raw.read(6) == b"ARROW1"
    raw.seek(0)
    reader = pa.ipc.open_file(raw) if is_file else pa.ipc.open_stream(raw)
    name = _text_column(reader.schema, file)
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
        yield batch.column(name)
