"""`audit`: dead tokens, broken structure, defects and make-up of any tokenizer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tokengraft.corpus.reading import read_held_out
from tokengraft.corpus.sources import source_paths
from tokengraft.corpus.word_lists import read_word_lists
from tokengraft.files import local_paths, user_path
from tokengraft.formats.loading import TokenizerInput, tokenizer_paths
from tokengraft.model.untrained import untrained_tokens
from tokengraft.progress import Progress
from tokengraft.recipe import SourceInput, parse_sources
from tokengraft.recipe.values import listed
from tokengraft.reports.csv_tables import findings_csv
from tokengraft.reports.inspection_pages import audit_page
from tokengraft.reports.report_files import ReportFiles
from tokengraft.results import AuditReport
from tokengraft.validate.auditing import AuditInputs, audit_tokenizer, read_baseline
from tokengraft.validate.structure import open_subject


def audit(
    tokenizer: TokenizerInput,
    *,
    corpus: Sequence[SourceInput] = (),
    text: Sequence[SourceInput] = (),
    words: Sequence[str | Path] = (),
    has_counts: bool | None = None,
    model: str | Path | None = None,
    baseline: str | Path | None = None,
    csv: str | Path | None = None,
    html: str | Path | None = None,
    pattern: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> AuditReport:
    """Judge every token. `passed` is false on dead tokens or broken structure.

    `has_counts` says whether the lists under `words` give a count beside each entry.
    """
    progress = progress or Progress()
    known = read_baseline(user_path(baseline)) if baseline else None
    sources, texts = parse_sources(corpus), parse_sources(text)
    held_out = read_held_out(texts)
    lists = read_word_lists(list(map(str, listed(words))), has_counts=has_counts) if words else []
    with progress.stage("read"):
        subject = open_subject(tokenizer, pattern)
    paths = source_paths(sources + texts) + tokenizer_paths(subject.tokenizer)
    paths += local_paths([baseline, model, *(each.name for each in lists)])
    outputs = ReportFiles("audit", csv, html, paths, force)

    inputs = AuditInputs(
        corpus=sources,
        held_out=held_out,
        word_lists={each.name: list(each.entries) for each in lists},
        untrained=untrained_tokens(model, subject.tokenizer) if model else (),
        baseline=known,
    )
    report = audit_tokenizer(subject, inputs, progress)
    of_lists = [warning for each in lists for warning in each.warnings]
    report = replace(report, warnings=[*of_lists, *report.warnings])
    outputs.write(csv=partial(findings_csv, report), html=partial(audit_page, report))
    return report
