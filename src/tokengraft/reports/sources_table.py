"""What a run read, so that a wrong column or a missing file shows at a glance."""

from collections.abc import Sequence
from pathlib import PurePath

from tokengraft.reports.tables import Table
from tokengraft.results import SourceRead
from tokengraft.unicode.display import visible

_SAMPLE_CHARACTERS = 60
_NAMES_SHOWN = 3


def sources_table(sources: Sequence[SourceRead]) -> Table:
    columns = ["source", "files", "records", "column", "first line", "left out"]
    rows = [
        (
            visible(read.source),
            f"{read.files:,}" if read.files else "",
            f"{read.records:,}" if read.records else "",
            visible(read.column or ""),
            visible(read.sample[:_SAMPLE_CHARACTERS])
            + "…" * (len(read.sample) > _SAMPLE_CHARACTERS),
            _left_out(read),
        )
        for read in sources
        if read.files or read.records
    ]
    width = len(columns) - (not any(read.files_left_out for read in sources))
    return Table("Read", columns[:width], [row[:width] for row in rows], (0, 3, 4, 5))


def _left_out(read: SourceRead) -> str:
    names = [visible(PurePath(path).name) for path in read.left_out[:_NAMES_SHOWN]]
    more = read.files_left_out - len(names)
    return ", ".join(names) + (f" and {more:,} more" if more else "")
