"""`audit`: dead tokens, broken structure, defects and make-up of any tokenizer."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from tokengraft.commands.shared.inputs import local_paths, source_paths, tokenizer_paths
from tokengraft.commands.shared.inspection import open_subject
from tokengraft.commands.shared.loaders import check_host_reading
from tokengraft.commands.shared.report_files import ReportFiles
from tokengraft.corpus.mixture import CorpusReader
from tokengraft.corpus.reading import read_held_out, text_blocks
from tokengraft.corpus.resources import Resources
from tokengraft.corpus.word_lists import read_word_list
from tokengraft.errors import InputError
from tokengraft.files import check_version, expand_all, parse_json, read_limited
from tokengraft.formats.loading import TokenizerInput
from tokengraft.formats.tokenizer_json import write_tokenizer
from tokengraft.measure.probe import PROBE
from tokengraft.model.untrained import untrained_tokens
from tokengraft.progress import Progress
from tokengraft.recipe import Source, SourceInput, parse_sources
from tokengraft.reports.csv_files import findings_csv
from tokengraft.reports.inspection_pages import audit_page
from tokengraft.results import AuditReport, Finding
from tokengraft.results.base import REPORT_VERSION
from tokengraft.validate.corruption import corrupting_tokens
from tokengraft.validate.deaths import dead_findings, token_finding
from tokengraft.validate.defects import token_defects
from tokengraft.validate.liveness import Status, Verdicts, judge_tokens
from tokengraft.validate.make_up import coverage, script_shares, uncomposable
from tokengraft.validate.sparse_ids import at_real_ids, closed_up
from tokengraft.validate.usage import lossy_findings, text_fits
from tokengraft.vocab import Engine, Vocabulary
from tokengraft.vocab.numbering import is_sparse

_UNDECIDED = "no text was found that produces it, and no proof that none does"
_UNUSED = "the corpus never uses it"
_ROUND_TRIPS = {**PROBE, "spacing": ["  two spaces,\ta tab and a last space ", "a\n\n\nb"]}


def audit(
    tokenizer: TokenizerInput,
    *,
    corpus: Sequence[SourceInput] = (),
    text: Sequence[SourceInput] = (),
    words: Sequence[str | Path] = (),
    model: str | Path | None = None,
    baseline: str | Path | None = None,
    csv: str | Path | None = None,
    html: str | Path | None = None,
    pattern: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> AuditReport:
    """Judge every token. `passed` is false on dead tokens or broken structure."""
    progress = progress or Progress()
    known = _read_baseline(Path(baseline)) if baseline else None
    sources, texts = parse_sources(corpus), parse_sources(text)
    held_out = read_held_out(texts)
    paths = expand_all([str(words)] if isinstance(words, str | Path) else list(map(str, words)))
    lists = {str(path): list(read_word_list(path, None)) for path in paths}
    with progress.stage("read"):
        subject = open_subject(tokenizer, pattern)
    inputs = [*source_paths(sources + texts), *paths, *local_paths([baseline, model])]
    outputs = ReportFiles("audit", csv, html, inputs + tokenizer_paths(subject.tokenizer), force)
    vocabulary, engine = subject.tokenizer.vocabulary, subject.engine
    real_ids: Sequence[int] = range(len(vocabulary))
    if is_sparse(len(vocabulary), len(vocabulary.all_ids)):
        vocabulary, real_ids = closed_up(vocabulary)
        engine = engine and Engine(write_tokenizer(vocabulary), subject.tokenizer.name)

    def real(tokens: Sequence[int]) -> list[int]:
        return [real_ids[token] for token in tokens]

    def findings(kind: str, rows: Iterable[tuple[int, str, str]]) -> list[Finding]:
        return at_real_ids([token_finding(vocabulary, t, kind, *x) for t, *x in rows], real_ids)

    structure, defects = list(subject.structure), findings("defect", token_defects(vocabulary))
    if model:
        evidence = "its row in the model is like those of tokens that training never saw"
        untrained = untrained_tokens(model, subject.tokenizer)
        defects += [
            token_finding(subject.tokenizer.vocabulary, t, "defect", "untrained", evidence)
            for t in untrained
        ]
    verdicts, unused, fits, covered = Verdicts({}, {}, {}), None, [], []
    if engine:
        with progress.stage("judge"):
            verdicts = judge_tokens(vocabulary, engine)
            structure += at_real_ids(corrupting_tokens(vocabulary, engine), real_ids)
        with progress.stage("measure"):
            named = {**_ROUND_TRIPS, **{held.name: held.lines for held in held_out}}
            defects[:0] = [
                f for name, lines in named.items() for f in lossy_findings(name, lines, engine)
            ]
            fits = text_fits(held_out, vocabulary, engine)
            covered = [
                coverage(name, entries, vocabulary, engine) for name, entries in lists.items()
            ]
        if sources:
            unused = _unused(sources, verdicts, vocabulary, engine, progress)
            defects += findings("defect", ((t, "unused", _UNUSED) for t in unused))

    dead = at_real_ids(dead_findings(vocabulary, verdicts.deaths), real_ids)
    failing = [*structure, *dead]
    new = None if known is None else [f for f in failing if _identity(vars(f)) not in known]
    statuses = Counter(verdicts.status.values())
    report = AuditReport(
        tokenizer=subject.tokenizer.name,
        kind=vocabulary.kind,
        size=len(vocabulary.all_ids),
        fingerprint=subject.tokenizer.vocabulary.fingerprint,
        passed=not (failing if new is None else new),
        statuses={status.value: statuses[status] for status in Status},
        dead=dead,
        structure=structure,
        undecided=findings(
            "undecided", ((t, "undecided", _UNDECIDED) for t in verdicts.having(Status.UNDECIDED))
        ),
        defects=defects,
        new=new,
        whole_word_only=real(verdicts.having(Status.WHOLE_WORD)),
        steps_only=real(verdicts.having(Status.STEP)),
        fragments=real(verdicts.having(Status.FRAGMENT)),
        uncomposable=real(uncomposable(vocabulary)),
        unused=unused and real(unused),
        scripts=script_shares(vocabulary, real_ids),
        coverage=covered,
        texts=fits,
        warnings=check_host_reading(subject.tokenizer, (x for h in held_out for x in h.lines))
        if engine
        else ["The engine cannot run this tokenizer, so no token was judged."],
    )
    outputs.write(partial(findings_csv, report), partial(audit_page, report))
    return report


def _identity(finding: dict[str, object]) -> tuple[object, object]:
    is_token = finding.get("token") is not None
    return (
        (finding["id"], finding["token"]) if is_token else (finding["reason"], finding["evidence"])
    )


def _read_baseline(path: Path) -> set[tuple[object, object]]:
    data = parse_json(read_limited(path, 1 << 29), str(path))
    try:
        check_version(data, path, REPORT_VERSION)
        return set(map(_identity, [*data["dead"], *data.get("structure", ())]))
    except (KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path} is no baseline. Make one with `tokengraft audit --json`."
        ) from None


def _unused(
    sources: Sequence[Source],
    verdicts: Verdicts,
    vocabulary: Vocabulary,
    engine: Engine,
    progress: Progress,
) -> list[int]:
    used = np.zeros(len(vocabulary), dtype=bool)
    reader = CorpusReader(Resources(), progress)
    for source in sources:
        if source.is_running_text:
            # Blocks of lines, so that the tokens of line breaks and indents get their turn.
            blocks = (block.decode().splitlines(keepends=True) for block in text_blocks(source))
            batches = (["".join(b[i : i + 20]) for i in range(0, len(b), 20)] for b in blocks)
        else:
            batches = (counts.chunks.to_pylist() for counts in [reader.in_full(source).counts])
        with progress.stage("encode corpus"):
            for ids in chain.from_iterable(map(engine.iterate, batches)):
                used[ids] = True
    usable = verdicts.having(
        Status.LIVE, Status.FRAGMENT, Status.WHOLE_WORD, Status.STEP, Status.UNDECIDED
    )
    return [token for token in usable if not used[token]]
