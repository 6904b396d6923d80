"""Results in the terminal. Everything is passed as `Text`, so no token is read as markup."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import singledispatch
from itertools import cycle

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text
from rich.tree import Tree

from tokengraft import results
from tokengraft.reports import tables
from tokengraft.reports.card import REDO_NOTICE, gain_and_cost
from tokengraft.unicode.display import visible

Parts = Iterator[RenderableType | tables.Table]
_PER_REASON = 5
_PIPED_WIDTH = 160
_TREE_NODES = 400


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


def show(report: results.Report, console: Console | None = None) -> None:
    console = console or _console()
    for part in _parts(report):
        if isinstance(part, str):
            console.print(Text(visible(part)), soft_wrap=True)
        elif not isinstance(part, tables.Table):
            console.print(part)
        elif part.rows:
            console.print(Text(visible(part.title), style="bold"), _drawn(part), "", sep="\n")


def warn(warnings: Sequence[str], console: Console | None = None) -> None:
    for warning in warnings:
        (console or _console(stderr=True)).print(
            Text.assemble(("warning: ", "yellow"), visible(warning)), soft_wrap=True
        )


def inert_json(report: results.Report) -> str:
    """JSON in which the characters that steer a terminal are escaped too."""
    steering = "[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
    return re.sub(steering, lambda found: f"\\u{ord(found[0]):04x}", report.to_json())


def _drawn(table: tables.Table) -> RichTable:
    drawn = RichTable(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        header_style="dim",
        collapse_padding=True,
    )
    for index, name in enumerate(table.columns):
        is_text = index in table.text_columns
        drawn.add_column(
            Text(name), justify="left" if is_text else "right", no_wrap=not is_text, overflow="fold"
        )
    for row in table.rows:
        drawn.add_row(*(Text(visible(cell), style=_style(cell)) for cell in row))
    return drawn


def _style(cell: str) -> str:
    change = re.fullmatch(r"[-+][\d.]+%", cell)
    return "" if not change else "green" if cell.startswith("-") else "red"


def _barred(pieces: Sequence[str]) -> str:
    return f"|{'|'.join(pieces)}|"


def _tokens(label: str, tokens: Sequence[str]) -> Text:
    line = Text(f"{label:<7}{len(tokens):>4} ", style="none")
    for token, style in zip(tokens, cycle(("cyan", "magenta"))):
        line.append("|", style="dim").append(visible(token), style=style)
    return line.append("|", style="dim")


def _sample(sample: results.Sample) -> Parts:
    yield Text(visible(f"A line of {sample.name}"), style="bold")
    yield from (_tokens("before", sample.before), _tokens("after", sample.after), "")


@singledispatch
def _parts(report: results.Report) -> Parts:
    raise TypeError(f"no way to show {type(report).__name__}")


@_parts.register
def _(report: results.AdaptReport) -> Parts:
    yield tables.script_table(report.scripts)
    yield from tables.donor_tables(report.donors)
    yield tables.text_table("Evaluation text", report.texts)
    yield tables.text_table("Built-in probe", report.probe)
    for sample in report.samples[:1]:
        yield from _sample(sample)
    yield from gain_and_cost(report)
    yield (
        f"The promises hold: the engine checked {report.tokens_checked:,} tokens and "
        f"{report.texts_checked:,} texts."
    )
    yield REDO_NOTICE
    for step in (report.embed, report.heal):
        yield from _parts(step) if step else ()
    yield f"Wrote {report.output}; see report.html there."


@_parts.register
def _(report: results.PlanReport) -> Parts:
    yield tables.offer_table(report)
    yield tables.text_table("Evaluation text, after pruning alone", report.texts)
    yield tables.text_table("Built-in probe, after pruning alone", report.probe)
    yield (
        f"{report.slots_on_offer:,} of {report.size:,} slots are on offer, and the donors ask "
        f"for {report.slots_wanted:,}."
    )


def _findings(title: str, findings: Sequence[results.Finding]) -> Parts:
    totals = Counter(finding.reason for finding in findings)
    shown = [
        f for reason in totals for f in [f for f in findings if f.reason == reason][:_PER_REASON]
    ]
    tally = ", ".join(f"{count:,} {reason}" for reason, count in totals.items())
    yield tables.finding_table(f"{title}: {tally}", shown)


@_parts.register
def _(report: results.AuditReport) -> Parts:
    yield tables.make_up_table(report, most=14)
    yield from tables.audit_tables(report)
    yield from _findings("Defects", report.defects)
    yield from _findings("Undecided", report.undecided)
    yield from _findings("Dead tokens", report.dead)
    yield from _findings("Broken structure", report.structure)
    yield from _findings("New since the baseline", report.new or [])
    news = "" if report.new is None else f"; {len(report.new):,} of these are new"
    yield (
        f"{report.tokenizer} ({report.kind}, {report.size:,} tokens): {len(report.dead):,} dead "
        f"tokens and {len(report.structure):,} faults of structure{news}."
    )
    if report.findings:
        yield "--json, --csv and --html list every finding."


@_parts.register
def _(report: results.Explanation) -> Parts:
    if verdict := report.verdict:
        yield f'id {verdict.id}, "{verdict.text}" (spelled {verdict.token}): {verdict.status}'
        if verdict.reason:
            yield f"{verdict.reason}: {verdict.evidence}"
        if verdict.witness is not None:
            yield f'It is produced by "{verdict.witness}".'
        yield from (f"{verdict.builds:,} other tokens stand on it.", "")
    for steps in report.steps:
        labels = [step.action if step.rank is None else str(step.rank) for step in steps]
        rows = [(label, _barred(step.pieces)) for label, step in zip(labels, steps, strict=True)]
        yield tables.Table("Merges", ("rank", "pieces"), rows, (1,))
    by_id = {node.id: node for node in report.derivations}
    root = Tree(Text("Derivations", style="bold"))
    pending = [(root, token) for token in report.ids]
    for parent, token in pending:
        node = by_id[token]
        merge = "" if node.rank is None else f", merge {node.rank}"
        branch = parent.add(Text.assemble(f'"{node.text}"', (f" id {node.id}{merge}", "dim")))
        pending += [(branch, part) for part in node.parts if len(pending) < _TREE_NODES]
    yield from (root, "", f"{len(report.ids):,} ids: {' '.join(map(str, report.ids))}")


@_parts.register
def _(report: results.Comparison) -> Parts:
    yield from tables.comparison_tables(report)
    for sample in report.samples[:1]:
        yield from _sample(sample)


@_parts.register
def _(report: results.RepairReport) -> Parts:
    yield from _findings("Mended", report.mended)
    yield from _findings("Revived", report.revived)
    yield from _findings("Bridges", report.bridges)
    yield from _findings("Left dead", report.left)
    changed = [(s.name, _barred(s.before), _barred(s.after)) for s in report.changed_texts[:10]]
    title = (
        "Text that now encodes differently: any that holds one of "
        f"{len(report.changed_texts):,} spellings"
    )
    yield tables.Table(title, ("text", "before", "after"), changed, (0, 1, 2))
    yield tables.text_table("Text", report.texts)
    yield (
        f"{len(report.revived):,} of {report.dead_before:,} dead tokens revived, "
        f"{len(report.bridges):,} given up for bridges, {len(report.left):,} left."
    )
    yield f"Wrote {report.output}." if report.output else "Nothing was written; add --output DIR."


@_parts.register
def _(report: results.TrainReport) -> Parts:
    kind = "byte-level" if report.byte_level else "character"
    yield (
        f"Wrote {report.output}: a {kind} BPE of {report.size:,} tokens and {report.merges:,} "
        "merges."
    )


@_parts.register
def _(report: results.CountReport) -> Parts:
    cached = " (from the cache)" if report.cached else ""
    yield f"Wrote {report.output}: {report.words:,} words, {report.distinct:,} distinct{cached}."


@_parts.register
def _(report: results.ExportReport) -> Parts:
    checked = f" {report.checked_with} gives the same ids on {report.texts_checked:,} texts."
    yield f"Wrote {report.output} as {report.format}.{checked if report.checked_with else ''}"


@_parts.register
def _(report: results.EmbedReport) -> Parts:
    yield (
        f"Set {report.rows:,} rows of {', '.join(report.tensors)} in {report.output} "
        f"({report.method})."
    )
    yield "Until it is trained further, the model writes the new language worse than before."


@_parts.register
def _(report: results.HealReport) -> Parts:
    yield (
        f"Trained {report.rows:,} rows on {report.tokens:,} tokens in {report.minutes:.1f} minutes "
        f"({report.device}): loss {report.first_loss:.2f} → {report.last_loss:.2f}, in "
        f"{report.output}."
    )
