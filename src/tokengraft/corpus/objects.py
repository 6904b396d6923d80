"""Text that a program holds: a data set, a table, or any iterable of strings or records.

It is read once, into a temporary file that lives as long as its source. So an iterator can serve
counts, phrases and healing, memory stays bounded, and the result is that of a file.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import pyarrow as pa

from tokengraft.corpus.tables import pick_column
from tokengraft.errors import InputError
from tokengraft.recipe import Source
from tokengraft.recipe.objects import Held

_BATCH_ROWS = 1000


def spooled(source: Source) -> Path:
    held = cast(Held, source.texts)
    if held.folder is None:
        folder = TemporaryDirectory(prefix="tokengraft-")
        with Path(folder.name, "text").open("wb") as file:
            for block in _blocks(held.value, source):
                file.write(block)
                if source.limit and file.tell() > source.limit:
                    break
            if not file.tell():
                raise InputError(
                    f"{source.label} gave no text: it is empty or exhausted. An iterator can be "
                    "read only once, so make a new one."
                )
        held.folder = folder
    return Path(held.folder.name, "text")


def _blocks(value: Any, source: Source) -> Iterator[bytes]:
    name, column, done = source.label, None, 0
    for batch in _batches(value, source):
        if isinstance(batch, Mapping):
            texts = [key for key, cells in batch.items() if isinstance(cells[0], str | None)]
            column = column or pick_column(texts, name, source.column)
            batch = batch.get(column, [batch])
        for number, text in enumerate(batch, done + 1):
            if not isinstance(text, str | None):
                raise InputError(
                    f"{name}, item {number:,}: a value of type {type(text).__name__} is no text. "
                    "Give strings, or records with a column of them."
                )
        try:
            yield "".join(t.removesuffix("\n") + "\n" for t in batch if t).encode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"{name}, among items {done + 1:,} to {done + len(batch):,}: a lone surrogate, "
                f"{error.object[error.start]!a}. Decode the text without `surrogateescape`."
            ) from None
        done += len(batch)


def _batches(value: Any, source: Source) -> Iterator[Any]:
    """Lists of items, or mappings of columns to such lists."""
    if isinstance(value, Mapping):  # the splits of a data set
        split = source.split or "train"
        if split not in value or isinstance(value[split], str):
            raise InputError(
                f"{source.label} has no split '{split}'. Give one data set, or set `split` to "
                f"one of: {', '.join(map(str, islice(value, 20)))}."
            )
        value = value[split]
    if hasattr(value, "with_format"):  # a Dataset or an IterableDataset
        features = value.features or {}
        if features and getattr(value, "format", {}).get("type") != "custom":
            texts = [n for n, f in features.items() if "string" in str(getattr(f, "dtype", ""))]
            column = pick_column(texts, source.label, source.column)
            value = value.with_format(None).select_columns(column)  # so that no image is decoded
        yield from value.iter(_BATCH_ROWS)
    elif hasattr(value, "columns"):  # a data frame, which would give the names of its columns
        yield from (batch.to_pydict() for batch in pa.table(value).to_batches(_BATCH_ROWS))
    else:
        items = iter(value)
        while batch := list(islice(items, _BATCH_ROWS)):
            if all(isinstance(item, Mapping) for item in batch):
                yield {key: [item.get(key) for item in batch] for key in batch[0]}
            else:
                yield batch
