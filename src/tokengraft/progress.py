"""Stages of a run: timed always, and drawn when a subclass says how."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[float], None]


def ignore_progress(amount: float) -> None:
    """The `Advance` of work that nobody watches."""


class Progress:
    """Records the seconds spent in each stage, and shows nothing."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str, total: float | None = None) -> Iterator[Advance]:
        started = time.perf_counter()
        with self.show(name, total) as advance:
            yield advance
        spent = self.seconds.get(name, 0.0) + time.perf_counter() - started
        self.seconds[name] = round(spent, 3)

    @contextmanager
    def show(self, name: str, total: float | None) -> Iterator[Advance]:
        yield ignore_progress


class StoppedError(Exception):
    """Ends work on another thread, once nobody waits for its result."""


class Stoppable(Progress):
    """Passes stages on to another `Progress`. After `stop`, the next step raises `StoppedError`."""

    def __init__(self, progress: Progress) -> None:
        self.seconds, self._progress = progress.seconds, progress
        self._stopped = threading.Event()

    def stop(self) -> None:
        self._stopped.set()

    @contextmanager
    def stage(self, name: str, total: float | None = None) -> Iterator[Advance]:
        self._check()
        with self._progress.stage(name, total) as advance:

            def advance_or_stop(amount: float) -> None:
                self._check()
                advance(amount)

            yield advance_or_stop
        self._check()

    def _check(self) -> None:
        if self._stopped.is_set():
            raise StoppedError
