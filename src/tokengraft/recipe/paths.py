"""The paths in a recipe: made absolute."""

import glob
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tokengraft.errors import InputError
from tokengraft.files import expand
from tokengraft.recipe.yaml_text import Location

_FILE_KEYS = ("files", "frequencies", "counts", "words")
_FILE_OR_HUB_KEYS = ("host", "model", "tokenizer", "dataset")


def anchor_paths(
    data: Any,
    folders_for: Callable[[Location], Sequence[Path]],
    error: Callable[[Location, str], InputError],
    at: Location = (),
) -> Any:
    """Validated recipe data, with each relative path tied to the first folder that has it."""
    if isinstance(data, dict):
        return {k: anchor_paths(v, folders_for, error, (*at, k)) for k, v in data.items()}
    if isinstance(data, list | tuple):
        return [anchor_paths(v, folders_for, error, (*at, i)) for i, v in enumerate(data)]
    key = next((part for part in reversed(at) if isinstance(part, str)), None)
    if not isinstance(data, str) or key not in (*_FILE_KEYS, *_FILE_OR_HUB_KEYS, "output"):
        return data
    folders, path = folders_for(at), os.path.expanduser(data)
    if key == "output":
        return os.path.abspath(folders[0] / path)
    for folder in folders:
        for spelling in dict.fromkeys((path, path.replace("\\", "/"))):
            literal = os.path.join(folder, spelling)
            if os.path.exists(literal) and (key not in _FILE_KEYS or expand(literal)):
                return os.path.abspath(literal)
            pattern = os.path.join(glob.escape(str(folder)), spelling)
            if key in _FILE_KEYS and expand(pattern):
                return os.path.abspath(pattern)
    if key in _FILE_KEYS:
        start = "" if os.path.isabs(path) else f"; a relative one starts at {folders[0]}"
        lines = " Lines of text go under `texts`." * (" " in data and "/" not in data)
        raise error(at, f"'{data[:300]}' matches no file. Check the path{start}.{lines}")
    return data
