"""From a source of running text to its files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tokengraft.corpus.data_files import DataFile, described, format_by_name
from tokengraft.corpus.hub_datasets import dataset_files
from tokengraft.corpus.objects import spooled
from tokengraft.corpus.shards import worth_fetching
from tokengraft.errors import InputError, first_line
from tokengraft.files.paths import is_data, sort_out_all
from tokengraft.files.remote import is_remote
from tokengraft.files.streams import READ_ERRORS, binary_kind, open_zip
from tokengraft.recipe import Source

_OFFICE_MEMBERS = {"[Content_Types].xml", "mimetype"}


@dataclass(frozen=True)
class Listing:
    """A source's files by name alone, which is enough to find its counts in the cache."""

    source: Source
    files: Sequence[DataFile]
    left_out: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def described(self) -> list[DataFile]:
        return [file if self.source.texts else described(file, self.source) for file in self.files]


def list_files(source: Source, limit: int | None = None) -> Listing:
    """`limit` is the most text that will be read, if that is not the source's own limit."""
    if source.texts:
        text, _ = spooled(source)
        return Listing(source, [DataFile(str(text), size=text.stat().st_size)])
    warnings: list[str] = []
    if source.dataset:
        paths, left_out, warnings = dataset_files(source)
    else:
        paths, left_out = (list(map(str, found)) for found in sort_out_all(source.files))
    files, fetched = [], (limit or source.limit) if is_remote(paths[0]) else None
    whole = [DataFile(path, token=source.token) for path in paths]
    for file in _fetching(whole, fetched, left_out):
        for member in _members(file) if _is_zip(file.path) else [file]:
            if is_data(member.member or ""):
                files.append(member)
            else:
                left_out.append(member.name)
    if not files:
        raise InputError(f"{source.label} holds no text. Name a source with some.")
    files = _fetching(files, fetched, left_out)
    return Listing(source, files, left_out, warnings)


def _fetching(files: list[DataFile], limit: int | None, left_out: list[str]) -> list[DataFile]:
    kept = worth_fetching(files, format_by_name(files[0].name), limit)
    left_out += sorted(file.name for file in set(files) - set(kept))
    return kept


def data_files(source: Source, limit: int | None = None) -> list[DataFile]:
    return list_files(source, limit).described()


def _is_zip(path: str) -> bool:
    if is_remote(path):
        return path.lower().endswith(".zip")
    if not os.path.isfile(path):
        raise InputError(f"{path} is not a regular file. Save the text to a file first.")
    try:
        with open(path, "rb") as file:
            return binary_kind(file.read(4)) == "zip"
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def _members(archive: DataFile) -> list[DataFile]:
    try:
        entries = open_zip(archive.path, archive.token).infolist()
    except (*READ_ERRORS, ValueError, NotImplementedError) as error:
        raise InputError(
            f"{archive.path} is a zip archive that is cut short or damaged ({first_line(error)}). "
            "Download or pack it again."
        ) from None
    sizes = {entry.filename: entry.file_size for entry in entries if not entry.is_dir()}
    if _OFFICE_MEMBERS & sizes.keys():
        raise InputError(f"{archive.path} is an Office file or an e-book. Save it as text.")
    if len(sizes) < sum(not entry.is_dir() for entry in entries):
        raise InputError(f"{archive.path} holds two files of one name. Pack it again.")
    return [replace(archive, member=name, size=size) for name, size in sorted(sizes.items())]
