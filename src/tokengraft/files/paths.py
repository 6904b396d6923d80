"""Paths, folders and globs as lists of files."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tokengraft.errors import InputError

_NOT_DATA = re.compile(
    r"\.+[^.].*|__MACOSX|__pycache__|(README|LICEN[CS]E)-[\w.-]+|COPYING|NOTICE(\.txt|\.md)?"
    r"|(?i:(readme|licen[cs]e)([._-][a-z]{2})?(\.(txt|md|rst|html|pdf))?"
    r"|(dataset_infos?|dataset_dict|state)\.json|thumbs\.db|desktop\.ini)"
)


def is_data(name: str) -> bool:
    """Whether a path within a folder, archive or repository is more than its housekeeping."""
    return not any(map(_NOT_DATA.fullmatch, name.split("/")))


def sort_out(pattern: str) -> tuple[list[Path], list[Path]]:
    """The files of a path, folder or glob in a fixed order, and what its folders hold besides."""
    matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    files: set[Path] = set()
    left_out: set[Path] = set()
    waiting, seen = sorted(map(Path, matches), reverse=True), dict[Path, Path]()
    while waiting:
        path = waiting.pop()
        if not path.is_dir():
            files.add(path)
        elif (first := seen.setdefault(path.resolve(), path)) is path:
            for entry in _entries(path):
                if is_data(entry.name) and (entry.is_file() or entry.is_dir()):
                    waiting.append(entry)
                else:
                    left_out.add(entry)
        elif first != path:  # a link to a folder that is read anyway
            left_out.add(path)
    return sorted(files), sorted(left_out - files)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir(), reverse=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}. Check its rights.") from None


def expand(pattern: str) -> list[Path]:
    return sort_out(pattern)[0]


def sort_out_all(patterns: Sequence[str]) -> tuple[list[Path], list[Path]]:
    """The files of several patterns, each once, and those that were left out."""
    found = {pattern: sort_out(pattern) for pattern in patterns}
    for pattern, (files, _) in found.items():
        if not files:
            raise InputError(f"'{pattern}' matches no file. Check the path.")
    kept = dict.fromkeys(file for files, _ in found.values() for file in files)
    return list(kept), sorted({path for _, rest in found.values() for path in rest} - kept.keys())


def expand_all(patterns: Sequence[str]) -> list[Path]:
    return sort_out_all(patterns)[0]
