"""Progress on standard error: bars on a terminal, a line for each slow stage elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from tokengraft.progress import Advance, Progress, ignore_progress

_WORTH_A_LINE = 0.5  # seconds
_SECONDS_BETWEEN_LINES = 60


class _Bars(Progress):
    def __init__(self, display: bars.Progress) -> None:
        super().__init__()
        self._display = display

    @contextmanager
    def show(self, name: str, total: float | None) -> Iterator[Advance]:
        task = self._display.add_task(name, total=total)
        yield lambda amount: self._display.advance(task, amount)
        self._display.update(task, total=total or 1, completed=total or 1)


class _Lines(Progress):
    @contextmanager
    def show(self, name: str, total: float | None) -> Iterator[Advance]:
        started = last = time.monotonic()
        done = 0.0

        def advance(amount: float) -> None:
            nonlocal done, last
            done += amount
            if total and time.monotonic() - last > _SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                print(f"{name}: {min(done / total, 1):.0%}", file=sys.stderr)

        yield advance if total else ignore_progress
        if (spent := time.monotonic() - started) >= _WORTH_A_LINE:
            print(f"{name}: {spent:.1f} s", file=sys.stderr)


@contextmanager
def progress_bars(quiet: bool) -> Iterator[Progress]:
    console = Console(stderr=True)
    if quiet or not console.is_terminal:
        yield Progress() if quiet else _Lines()
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, refresh_per_second=5) as display:
        yield _Bars(display)
