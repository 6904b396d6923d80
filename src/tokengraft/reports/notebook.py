"""Results in a notebook: a report's page where it has one, and else what the terminal shows."""

import html
import io

from rich.console import Console

from tokengraft.reports import inspection_pages, pages, terminal
from tokengraft.results import AdaptReport, AuditReport, Audits, Comparison, Report

_PRE = '<pre style="line-height: 1.3; overflow-x: auto">{code}</pre>'


def framed(page: str) -> str:
    """In a frame, the page's style and script reach nothing of the notebook's."""
    style = "width: 100%; height: 720px; border: 0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def as_html(report: Report) -> str:
    match report:
        case AdaptReport():
            return framed(pages.adapt_page(report, ()))
        case AuditReport():
            return framed(inspection_pages.audit_page(report))
        case Audits():
            return framed(inspection_pages.audits_page(report))
        case Comparison():
            return framed(inspection_pages.comparison_page(report))
    console = Console(file=io.StringIO(), record=True, width=120, force_jupyter=False)
    terminal.show(report, console)
    terminal.warn(report.warnings, console)
    return console.export_html(inline_styles=True, code_format=_PRE)
