"""Files on a server that fails at times. Its failure is never taken for damage in the file."""

import io
import time
from collections.abc import Callable, Iterator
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
    "EOFError",
}
T = TypeVar("T")


def is_remote(path: str) -> bool:
    return "://" in path


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def passing_failure(error: BaseException) -> BaseException | None:
    """The 429, 5xx or cut connection behind an error, if there is one."""
    for cause in causes(error):
        status = getattr(getattr(cause, "response", None), "status_code", 0)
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


class RemoteFile(io.RawIOBase):
    """Fetches what is read and `read_ahead` bytes more. It raises only `InputError`."""

    def __init__(self, path: str, token: str | None, read_ahead: int) -> None:
        self._path, self._token, self._read_ahead = path, token, read_ahead
        self._file: Any = None
        self._at = 0
        self._size: int = self._served(lambda file: file.size)

    def _served(self, action: Callable[[Any], T]) -> T:
        import fsspec

        def attempt() -> T:
            file, self._file = self._file, None  # one that failed may hold half a block
            if file is None:
                system, path = fsspec.url_to_fs(self._path, hf={"token": self._token})
                file = system.open(path, block_size=self._read_ahead or 1, cache_type="readahead")
            result, self._file = action(file), file
            return result

        try:
            return retried(attempt)
        except Exception as error:
            raise InputError(
                f"{self._path} could not be downloaded ({first_line(error)[:120]}). Check the "
                "network and your access, and run again: a count goes on from its last part."
            ) from None

    def read(self, size: int | None = -1) -> bytes:
        left = max(self._size - self._at, 0)
        wanted = left if size is None or size < 0 else min(size, left)

        def fetch(file: Any) -> bytes:
            file.seek(self._at)
            if len(data := file.read(wanted)) != wanted:
                raise EOFError(f"the server sent {len(data):,} bytes in place of {wanted:,}")
            return bytes(data)

        data = self._served(fetch)
        self._at += wanted
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._size)[whence], 0)
        return self._at

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
