"""All-or-nothing output: write beside the target, and put it in place only when it is whole."""

import ctypes
import glob
import os
import shutil
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tokengraft.errors import InputError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    """A hidden folder next to the target. Those that killed runs left there are cleared."""
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{target.name}.partial-"
    for lock_file in target.parent.glob(f"{glob.escape(prefix)}*/lock"):
        with suppress(Timeout, OSError), FileLock(lock_file, timeout=0):
            earlier = lock_file.parent / "earlier"
            if earlier.exists() and not target.exists():
                earlier.rename(target)
            shutil.rmtree(lock_file.parent)
    scratch = target.parent / (prefix + uuid.uuid4().hex[:12])
    scratch.mkdir()
    try:
        with FileLock(scratch / "lock"):
            yield scratch
    except OSError as error:
        raise InputError(
            f"{target} could not be written: {error.strerror or error}. Nothing was changed. "
            "Free some space, or choose another place."
        ) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def staged_file(output: Path) -> Iterator[Path]:
    """A path to write, which replaces `output` if the block ends without an error."""
    if output.is_dir():
        raise InputError(f"The output {output} is a folder. Name a file.")
    target = output.resolve()
    with _scratch_beside(target) as scratch:
        staged = scratch / f"new{target.suffix}"
        yield staged
        staged.replace(target)


@contextmanager
def staged_folder(output: Path) -> Iterator[Path]:
    """A folder to fill, which replaces `output` if the block ends without an error."""
    target = output.resolve()
    with _scratch_beside(target) as scratch:
        staged = scratch / "new"
        staged.mkdir()
        yield staged
        if not target.exists():
            staged.rename(target)
        elif not _exchange(staged, target):
            target.rename(scratch / "earlier")
            try:
                staged.rename(target)
            except BaseException:
                (scratch / "earlier").rename(target)
                raise


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    paths = (_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second))
    return rename is not None and rename(*paths, _RENAME_EXCHANGE) == 0
