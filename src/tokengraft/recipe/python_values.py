"""Recipes from Python, where a tokenizer or a corpus may be an object."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel

_SOURCE_LISTS = ("corpus", "guard", "protect_text", "care", "evaluate")
PLAIN = (str, bytes, int, float, type(None))


@dataclass(eq=False)
class Held:
    """An object in a recipe. It is neither copied nor changed."""

    value: Any
    folder: TemporaryDirectory[str] | None = None  # has its text, once that was read

    def __str__(self) -> str:
        return f"<{type(self.value).__name__} in memory>"


def plain(value: Any, key: str | None = None) -> Any:
    """Mappings, lists and text, as YAML would give them, with each other object `Held`."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, (*PLAIN, Held)):
        return value
    if isinstance(value, BaseModel):
        value = {name: getattr(value, name) for name in value.model_fields_set}
    if key in ("host", "tokenizer", "texts", "dataset"):
        return Held(value)
    # A DatasetDict is a mapping too.
    if isinstance(value, Mapping) and not hasattr(value, "with_format"):
        items = {name: plain(item, name) for name, item in value.items()}
        if isinstance(items.get("dataset"), Held):
            items["texts"] = items.pop("dataset")
        return items
    if isinstance(value, list | tuple):
        inner = "source" if key in _SOURCE_LISTS else None
        return {"texts": Held(value)} if key == "source" else [plain(v, inner) for v in value]
    return {"texts": Held(value)} if key in (*_SOURCE_LISTS, "source") else value


def given(reference: str | Held) -> Any:
    """A name, or the object itself."""
    return reference.value if isinstance(reference, Held) else reference
