"""The --csv and --html of a command."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tokengraft.errors import InputError
from tokengraft.files import OutputFile, user_path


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
        named = {kind: user_path(path) for kind, path in (("csv", csv), ("html", html)) if path}
        if len({path.resolve() for path in named.values()}) < len(named):
            raise InputError(f"--csv and --html both name {csv}. Give each its own file.")
        self._files = {
            k: OutputFile(p, f"{command} --{k}", inputs, force) for k, p in named.items()
        }
        for file in self._files.values():
            file.check()

    def write(self, **contents: Callable[[], str]) -> None:
        """`csv` and `html` make the texts. Each is called only if its file was asked for."""
        for kind, file in self._files.items():
            encoding = "utf-8-sig" if kind == "csv" else "utf-8"  # Excel needs the mark
            file.write(contents[kind]().encode(encoding, "backslashreplace"))
