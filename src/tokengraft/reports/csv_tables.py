"""CSV in which no token is a formula."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import astuple, fields

from tokengraft.results import AuditReport, Audits, Comparison, TextChange
from tokengraft.unicode.display import visible


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = visible(value)
    # A spreadsheet runs a cell that starts with one of these, unless an apostrophe leads it.
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@'\uff1d\uff0b\uff0d\uff20")) else text


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerow(header)
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_cell(value) for value in row] for row in rows)
    return buffer.getvalue()


def findings_csv(report: AuditReport) -> str:
    rows = ((f.kind, f.id, f.token, f.text, f.reason, f.evidence) for f in report.findings)
    return _csv(("kind", "id", "token", "text", "reason", "evidence"), rows)


def audits_csv(report: Audits) -> str:
    rows = (
        (each.tokenizer, f.kind, f.id, f.token, f.text, f.reason, f.evidence)
        for each in report.audits
        for f in each.findings
    )
    return _csv(("tokenizer", "kind", "id", "token", "text", "reason", "evidence"), rows)


def comparison_csv(report: Comparison) -> str:
    pairs = zip(report.tokenizers[1:], report.texts, strict=True)
    rows = ((report.tokenizers[0], name, *astuple(text)) for name, texts in pairs for text in texts)
    return _csv(("before", "after", *(field.name for field in fields(TextChange))), rows)
