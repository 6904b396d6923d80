"""One module per command, named after it: read, call, write."""

from tokengraft.results import Report


def _drawn(report: Report) -> str:
    from tokengraft.reports.notebook import as_html

    return as_html(report)


Report.draw = _drawn
