"""Paths, folders and globs as lists of files."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from tokengraft.errors import InputError

_NOT_DATA = ("readme", "license", "licence", "dataset_info.json", "state.json", "thumbs.db")


def expand(pattern: str) -> list[Path]:
    """The files of a path, folder or glob, in a fixed order."""
    matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    files: set[Path] = set()
    for match in map(Path, matches):
        if not match.is_dir():
            files.add(match)
            continue
        for path in match.rglob("*"):
            hidden = any(part.startswith((".", "__")) for part in path.relative_to(match).parts)
            if path.is_file() and not hidden and not path.name.lower().startswith(_NOT_DATA):
                files.add(path)
    return sorted(files)


def expand_all(patterns: Sequence[str]) -> list[Path]:
    """The files of several patterns, each once."""
    found = {pattern: expand(pattern) for pattern in patterns}
    for pattern, files in found.items():
        if not files:
            raise InputError(f"'{pattern}' matches no file. Check the path.")
    return list(dict.fromkeys(file for files in found.values() for file in files))
