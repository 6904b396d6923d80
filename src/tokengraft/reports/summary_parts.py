"""What summaries are made of."""

from collections.abc import Iterator, Sequence
from functools import singledispatch
from itertools import cycle

from rich.console import RenderableType
from rich.text import Text

from tokengraft import results
from tokengraft.reports import tables
from tokengraft.unicode.display import visible

Parts = Iterator[RenderableType | tables.Table]


@singledispatch
def summary(report: results.Report) -> Parts:
    raise TypeError(f"no way to show {type(report).__name__}")


def _tokens(label: str, tokens: Sequence[str]) -> Text:
    line = Text(f"{label:<7}{len(tokens):>4} ", style="none")
    for token, style in zip(tokens, cycle(("cyan", "magenta"))):
        line.append("|", style="dim").append(visible(token), style=style)
    return line.append("|", style="dim")


def sample_parts(sample: results.Sample) -> Parts:
    yield Text(visible(f"A line of {sample.name}"), style="bold")
    yield from (_tokens("before", sample.before), _tokens("after", sample.after), "")
