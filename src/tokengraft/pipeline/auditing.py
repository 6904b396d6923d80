"""`audit`: dead tokens, broken structure, defects and make-up of any tokenizer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from operator import eq
from pathlib import Path

import numpy as np

from tokengraft.alphabet import visible
from tokengraft.compression import fewest_pieces
from tokengraft.corpus.counting import Resources
from tokengraft.corpus.mixture import CorpusReader
from tokengraft.corpus.reading import text_blocks
from tokengraft.corpus.word_lists import read_word_list
from tokengraft.engine import Engine
from tokengraft.errors import InputError
from tokengraft.formats.tokenizer_json import parse_json
from tokengraft.lattice import Lattice
from tokengraft.pipeline.evaluation import HeldOut, read_held_out
from tokengraft.pipeline.inspection import (
    check_report_paths,
    dead_findings,
    open_subject,
    token_finding,
    write_report,
)
from tokengraft.pipeline.weights import untrained_tokens
from tokengraft.progress import Progress
from tokengraft.recipe import Source, SourceInput, parse_sources
from tokengraft.recipe.paths import expand_all
from tokengraft.reports.csv_files import findings_csv
from tokengraft.reports.pages import audit_page
from tokengraft.results import AuditReport, Finding, TextFit
from tokengraft.text_encoding import as_utf8, read_limited
from tokengraft.validate.defects import token_defects
from tokengraft.validate.liveness import Status, Verdicts, judge_tokens
from tokengraft.validate.make_up import coverage, script_shares, uncomposable
from tokengraft.validate.probe import PROBE
from tokengraft.vocabulary import Vocabulary

_UNDECIDED = "no text was found that produces it, and no proof that none does"
_ROUND_TRIPS = {**PROBE, "spacing": ["  two spaces,\ta tab and a last space ", "a\n\n\nb"]}


def audit(
    tokenizer: str | Path,
    *,
    corpus: Sequence[SourceInput] = (),
    text: Sequence[SourceInput] = (),
    words: Sequence[str | Path] = (),
    model: str | Path | None = None,
    baseline: str | Path | None = None,
    csv: str | Path | None = None,
    html: str | Path | None = None,
    pattern: str | None = None,
    progress: Progress | None = None,
) -> AuditReport:
    """Judge every token. `passed` is false on dead tokens or broken structure."""
    progress = progress or Progress()
    known = _read_baseline(Path(baseline)) if baseline else None
    sources, held_out = parse_sources(corpus), read_held_out(parse_sources(text))
    paths = expand_all([str(words)] if isinstance(words, str | Path) else list(map(str, words)))
    lists = {str(path): list(read_word_list(path, None)) for path in paths}
    with progress.stage("read"):
        subject = open_subject(tokenizer, pattern)
    check_report_paths((csv, html), [subject.tokenizer])
    vocabulary, engine = subject.graph.vocabulary, subject.engine

    defects = [
        token_finding(vocabulary, t, "defect", *rest) for t, *rest in token_defects(vocabulary)
    ]
    if model:
        evidence = "its row in the model is like those of tokens that training never saw"
        untrained = untrained_tokens(model, subject.tokenizer)
        defects += [
            token_finding(vocabulary, t, "defect", "untrained", evidence) for t in untrained
        ]
    verdicts, unused, fits, covered = Verdicts({}, {}, {}), None, [], []
    if engine:
        with progress.stage("judge"):
            verdicts = judge_tokens(subject.graph, engine)
        with progress.stage("measure"):
            named = {**_ROUND_TRIPS, **{held.name: held.lines for held in held_out}}
            defects[:0] = [f for name, lines in named.items() for f in _lossy(name, lines, engine)]
            fits = _fits(held_out, vocabulary, engine)
            covered = [
                coverage(name, entries, vocabulary, engine) for name, entries in lists.items()
            ]
        if sources:
            unused = _unused(sources, verdicts, vocabulary, engine, progress)
            defects += [
                token_finding(vocabulary, t, "defect", "unused", "the corpus never uses it")
                for t in unused
            ]

    dead = dead_findings(vocabulary, verdicts.deaths)
    failing = [*subject.structure, *dead]
    new = None if known is None else [f for f in failing if _identity(vars(f)) not in known]
    statuses = Counter(verdicts.status.values())
    report = AuditReport(
        tokenizer=str(tokenizer),
        kind=vocabulary.kind,
        size=len(vocabulary.all_ids),
        fingerprint=vocabulary.fingerprint,
        passed=not (failing if new is None else new),
        statuses={status.value: statuses[status] for status in Status},
        dead=dead,
        structure=subject.structure,
        undecided=[
            token_finding(vocabulary, token, "undecided", "undecided", _UNDECIDED)
            for token in verdicts.having(Status.UNDECIDED)
        ],
        defects=defects,
        new=new,
        whole_word_only=verdicts.having(Status.WHOLE_WORD),
        steps_only=verdicts.having(Status.STEP),
        fragments=verdicts.having(Status.FRAGMENT),
        uncomposable=uncomposable(subject.graph),
        unused=unused,
        scripts=script_shares(vocabulary),
        coverage=covered,
        texts=fits,
        warnings=[]
        if engine
        else ["The engine cannot run this tokenizer, so no token was judged."],
    )
    if csv:
        write_report(csv, findings_csv(report), "utf-8-sig")  # the mark tells Excel the encoding
    if html:
        write_report(html, audit_page(report))
    return report


def _identity(finding: dict[str, object]) -> tuple[object, object]:
    is_token = finding.get("token") is not None
    return (
        (finding["id"], finding["token"]) if is_token else (finding["reason"], finding["evidence"])
    )


def _read_baseline(path: Path) -> set[tuple[object, object]]:
    data = parse_json(as_utf8(read_limited(path, 1 << 29), str(path)), str(path))
    try:
        return set(map(_identity, [*data["dead"], *data.get("structure", ())]))
    except (KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path} is no baseline. Make one with `tokengraft audit --json`."
        ) from None


def _lossy_lines(lines: Sequence[str], engine: Engine) -> list[tuple[str, str]]:
    decoded = engine.decode(engine.encode(lines))
    return [(line, back) for line, back in zip(lines, decoded, strict=True) if line != back]


def _lossy(name: str, lines: Sequence[str], engine: Engine) -> Iterator[Finding]:
    if lossy := _lossy_lines(lines, engine):
        start = max(sum(takewhile(bool, map(eq, *lossy[0]))) - 10, 0)
        given, back = (visible(text[start : start + 30]) for text in lossy[0])
        evidence = f'{len(lossy):,} of {len(lines):,} in {name}: "{given}" comes back as "{back}"'
        yield Finding("defect", "lossy-round-trip", evidence)


def _fits(held_out: Sequence[HeldOut], vocabulary: Vocabulary, engine: Engine) -> list[TextFit]:
    if not held_out:
        return []
    lattice, fits = Lattice(vocabulary.texts), []
    for text in held_out:
        counts = Counter(chain.from_iterable(engine.iterate(text.lines)))
        tokens = counts.total()
        fewest = min(fewest_pieces(vocabulary, lattice, text.lines), tokens)
        excess = round(100 * (tokens / max(fewest, 1) - 1), 2)
        unknown = 0 if vocabulary.unknown_id is None else counts[vocabulary.unknown_id]
        fits.append(
            TextFit(
                text.name, tokens, fewest, excess, unknown, len(_lossy_lines(text.lines, engine))
            )
        )
    return fits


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
            batches = (counts.chunks.to_pylist() for counts in [reader.in_full(source)])
        with progress.stage("encode corpus"):
            for ids in chain.from_iterable(map(engine.iterate, batches)):
                used[ids] = True
    usable = verdicts.having(
        Status.LIVE, Status.FRAGMENT, Status.WHOLE_WORD, Status.STEP, Status.UNDECIDED
    )
    return [token for token in usable if not used[token]]
