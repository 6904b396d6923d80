"""Stages of a run: timed always, and drawn when a subclass says how."""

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
