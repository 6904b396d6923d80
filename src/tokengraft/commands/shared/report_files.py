"""The --csv and --html of a command."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tokengraft.errors import InputError
from tokengraft.files import OutputFile


class ReportFiles:
    """Both are checked at once, so that a refusal comes before the work and writes neither."""

    def __init__(
        self,
        command: str,
        csv: str | Path | None,
        html: str | Path | None,
        inputs: Sequence[Path],
        force: bool,
    ) -> None:
        named = {kind: Path(path) for kind, path in (("csv", csv), ("html", html)) if path}
        if len({path.resolve() for path in named.values()}) < len(named):
            raise InputError(f"--csv and --html both name {csv}. Give each its own file.")
        self._files = {
            k: OutputFile(p, f"{command} --{k}", inputs, force) for k, p in named.items()
        }
        for file in self._files.values():
            file.check()

    def write(self, csv: Callable[[], str], html: Callable[[], str]) -> None:
        for kind, file in self._files.items():
            # The mark tells Excel the encoding.
            text, encoding = (csv(), "utf-8-sig") if kind == "csv" else (html(), "utf-8")
            file.write(text.encode(encoding, "backslashreplace"))
