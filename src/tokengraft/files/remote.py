"""Files on a server, read through fsspec. A server's failure is never taken for a damaged file."""

import hashlib
import io
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from tokengraft.errors import InputError, first_line

WAITS = (1.0, 3.0, 9.0)  # seconds before each further try
_LONGEST_WAIT = 60
# By name, because the hub's client has changed its HTTP library twice.
_CUT = {
    "RemoteProtocolError",
    "ProtocolError",
    "ReadError",
    "ReadTimeout",
    "ConnectionResetError",
    "ClientPayloadError",
    "ServerDisconnectedError",
    "EOFError",
}
# What the hub, web servers, S3, Google Cloud and Azure call the checksum of a file's content.
_CHECKSUMS = ("xet_hash", "blob_id", "etag", "content-md5", "digest", "md5hash", "crc32c")
_AT_A_COMMIT = re.compile(r"hf://.*@[0-9a-f]{40}/")
_BLOCK_BYTES = 1 << 22
T = TypeVar("T")


def is_remote(path: str) -> bool:
    return "://" in path


def _is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def without_query(path: str) -> str:
    return path.partition("?")[0] if _is_web(path) else path


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def passing_failure(error: BaseException) -> BaseException | None:
    """The 429, 5xx or cut connection behind an error, if there is one."""
    for cause in causes(error):
        status = getattr(getattr(cause, "response", None), "status_code", 0)
        if type(cause).__name__ == "ClientResponseError":  # aiohttp's
            status = getattr(cause, "status", 0)
        if status == 429 or status >= 500 or type(cause).__name__ in _CUT:
            return cause
    return None


def retried(action: Callable[[], T]) -> T:
    for wait in WAITS:
        try:
            return action()
        except Exception as error:  # the clients' failures share no base class
            if not (failure := passing_failure(error)):
                raise
            headers = getattr(getattr(failure, "response", None), "headers", {})
        asked = headers.get("retry-after", "")
        time.sleep(min(int(asked), _LONGEST_WAIT) if asked.isdecimal() else wait)
    return action()


@contextmanager
def _refusing_failures(url: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{url} needs another package to be read ({first_line(error)}). Install it."
        ) from None
    except Exception as error:  # the clients' failures share no base class
        reason = first_line(error)
        if isinstance(error, FileNotFoundError):
            reason = first_line(error.__cause__) if error.__cause__ else "no such file"
        raise InputError(f"{url} could not be downloaded ({reason[:120]}). {remedy}") from None


def _file_system(url: str, token: str | None) -> tuple[Any, str]:
    import fsspec

    options = {"token": token} if url.startswith("hf://") else {}
    system, path = fsspec.url_to_fs(url, **options)
    return system, path


def remote_files(pattern: str, token: str | None) -> dict[str, str | None]:
    """The URL of each file of a remote path, folder or glob, with its tag if it has one.

    A tag is what the server says identifies the file's content. It changes when that does.
    """

    def details() -> dict[str, dict[str, Any]]:
        system, path = _file_system(pattern, token)
        system.invalidate_cache()  # an earlier call in this process may have listed it
        if re.search(r"\*" if _is_web(pattern) else r"[*?\[]", without_query(pattern)):
            found = system.glob(path, detail=True)
        else:
            is_page = _is_web(pattern) and path.endswith("/")
            if not is_page and (info := system.info(path))["type"] != "directory":
                return {pattern: info}
            found = system.find(path, detail=True)
        urls = {system.unstrip_protocol(n): i for n, i in found.items() if i["type"] == "file"}
        # A web page of links tells nothing of the files behind them.
        return {url: system.info(url) for url in urls} if _is_web(pattern) else urls

    with _refusing_failures(pattern, "Check the address, the network and your access."):
        return {url: _tag(url, info) for url, info in sorted(retried(details).items())}


def remote_tags(urls: list[str], token: str | None) -> dict[str, str | None]:
    """The tag of each of these files. A hub path that names a commit is its own tag."""
    tags: dict[str, str | None] = {url: url for url in urls if _AT_A_COMMIT.match(url)}
    others = [url for url in urls if url not in tags]
    with _refusing_failures(urls[0], "Check the network and your access."):
        for system in {_file_system(url, token)[0] for url in others}:
            system.invalidate_cache()
    for url in others:
        with _refusing_failures(url, "Check the network and your access."):
            system, path = _file_system(url, token)
            tags[url] = _tag(url, retried(partial(system.info, path)))
    return tags


def _tag(url: str, info: dict[str, Any]) -> str | None:
    by_name = {name.lower(): value for name, value in info.items()}
    checksums = [str(by_name[name]) for name in _CHECKSUMS if by_name.get(name)]
    # An ETag is unique only for one address, and a signed address has another query each time.
    return " ".join([without_query(url), str(info.get("size")), *checksums]) if checksums else None


def downloaded_hash(url: str, token: str | None) -> str:
    """The SHA-256 of a file for which the server gives no checksum. All of it is read."""
    hasher = hashlib.sha256()
    with RemoteFile(url, token, _BLOCK_BYTES) as file:
        while block := file.read(_BLOCK_BYTES):
            hasher.update(block)
    return hasher.hexdigest()


class RemoteFile(io.RawIOBase):
    """Fetches what is read and `read_ahead` bytes more. It raises only `InputError`.

    Where a web server sends only whole files, it reads from the start and drops what is not wanted.
    """

    def __init__(self, path: str, token: str | None, read_ahead: int) -> None:
        self._path, self._token, self._read_ahead = path, token, read_ahead
        self._file: Any = None
        self._at, self._from_start = 0, False
        size = self._served(lambda file: file.size)
        if _is_web(path) and (size is None or not self._served(_sends_ranges)):
            self._file, self._from_start = None, True
        if size is None:
            size = self._served(
                lambda file: sum(map(len, iter(partial(file.read, _BLOCK_BYTES), b"")))
            )
        self._size: int = size

    def can_jump(self) -> bool:
        """Whether a part of the file can be had without all that precedes it."""
        return not self._from_start

    def _served(self, action: Callable[[Any], T]) -> T:
        def attempt() -> T:
            file, self._file = self._file, None  # one that failed may hold half a block
            if file is None or (self._from_start and file.tell() > self._at):
                file = self._opened()
            result, self._file = action(file), file
            return result

        remedy = (
            "Check the network and your access, and run again: a count goes on from its last part."
        )
        with _refusing_failures(self._path, remedy):
            return retried(attempt)

    def _opened(self) -> Any:
        system, path = _file_system(self._path, self._token)
        if self._from_start:
            return system.open(path, block_size=0)
        return system.open(path, block_size=self._read_ahead or 1, cache_type="readahead")

    def read(self, size: int | None = -1) -> bytes:
        left = max(self._size - self._at, 0)
        wanted = left if size is None or size < 0 else min(size, left)

        def fetch(file: Any) -> bytes:
            if self._from_start:
                while (ahead := self._at - file.tell()) > 0:
                    _read_exactly(file, min(ahead, _BLOCK_BYTES), in_pieces=True)
            else:
                file.seek(self._at)
            return _read_exactly(file, wanted, in_pieces=self._from_start)

        data = self._served(fetch) if wanted else b""
        self._at += wanted
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._size)[whence], 0)
        return self._at

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def _sends_ranges(file: Any) -> bool:
    if file.size < 2:
        return True
    try:
        file.seek(file.size - 1)
        file.read(1)
    except ValueError:  # fsspec's, for a server that answered with the whole file or cannot seek
        return False
    return True


def _read_exactly(file: Any, size: int, in_pieces: bool) -> bytes:
    """A stream may send its bytes `in_pieces`. A range that comes short was cut off."""
    pieces, left = [], size
    while left and (piece := file.read(left)):
        pieces.append(piece)
        left -= len(piece)
        if not in_pieces:
            break
    if left:
        raise EOFError(f"the server sent {size - left:,} bytes in place of {size:,}")
    return b"".join(pieces)
