"""The audit of one tokenizer: dead tokens, broken structure, defects and make-up."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tokengraft.corpus.kept_text import pages
from tokengraft.corpus.mixture import CorpusReader
from tokengraft.corpus.reading import text_blocks
from tokengraft.corpus.resources import Resources
from tokengraft.errors import InputError
from tokengraft.files import check_version, parse_json, read_limited
from tokengraft.formats.tokenizer_json import write_tokenizer
from tokengraft.measure.probe import PROBE
from tokengraft.progress import Progress
from tokengraft.recipe import Source
from tokengraft.recipe.schema import HeldOut
from tokengraft.results import REPORT_VERSION, AuditReport, Finding
from tokengraft.validate.corruption import corrupting_tokens
from tokengraft.validate.dead_costs import dead_by_script, dead_costs
from tokengraft.validate.deaths import Death, dead_findings, token_finding
from tokengraft.validate.liveness import Status, Verdicts, judge_tokens
from tokengraft.validate.make_up import coverage, script_shares, token_defects, uncomposable
from tokengraft.validate.own_loaders import host_reading_warnings
from tokengraft.validate.structure import Subject
from tokengraft.validate.text_fit import lossy_findings, text_fits
from tokengraft.vocab import Engine, Vocabulary
from tokengraft.vocab.numbering import is_sparse

FindingKey = tuple[object, object]
_UNDECIDED = "no text was found that produces it, and no proof that none does"
_UNUSED = "the corpus never uses it"
_UNTRAINED = "its row in the model is like those of tokens that training never saw"
_ROUND_TRIPS = {**PROBE, "spacing": ["  two spaces,\ta tab and a last space ", "a\n\n\nb"]}
_USABLE = (Status.LIVE, Status.FRAGMENT, Status.WHOLE_WORD, Status.STEP, Status.UNDECIDED)


@dataclass(frozen=True)
class AuditInputs:
    """What the user gave beside the tokenizer."""

    corpus: Sequence[Source] = ()
    held_out: Sequence[HeldOut] = ()
    word_lists: Mapping[str, Sequence[str]] = field(default_factory=dict)
    untrained: Sequence[int] = ()
    baseline: Set[FindingKey] | None = None


@dataclass(frozen=True, eq=False)
class _Judged:
    """The vocabulary that is judged.

    Where most ids are holes, they are closed up first, so that the time depends on the number of
    tokens and not on the highest id. Findings then get their real ids back.
    """

    vocabulary: Vocabulary
    engine: Engine | None
    real_ids: Sequence[int]

    def ids(self, tokens: Iterable[int]) -> list[int]:
        return [self.real_ids[token] for token in tokens]

    def at_real_ids(self, findings: Iterable[Finding]) -> list[Finding]:
        return [f if f.id is None else replace(f, id=self.real_ids[f.id]) for f in findings]

    def findings(self, kind: str, rows: Iterable[tuple[int, str, str]]) -> list[Finding]:
        """Each row is a token's id, the reason and the evidence."""
        return self.at_real_ids(
            token_finding(self.vocabulary, token, kind, reason, evidence)
            for token, reason, evidence in rows
        )

    def dead(self, deaths: Mapping[int, Death]) -> list[Finding]:
        renumbered = {
            token: death if death.part is None else replace(death, part=self.real_ids[death.part])
            for token, death in deaths.items()
        }
        return self.at_real_ids(dead_findings(self.vocabulary, renumbered))


def audit_tokenizer(subject: Subject, inputs: AuditInputs, progress: Progress) -> AuditReport:
    judged = _judged(subject)
    vocabulary, engine = judged.vocabulary, judged.engine
    structure, verdicts = subject.structure, Verdicts({}, {}, {})
    if engine:
        with progress.stage("judge"):
            verdicts = judge_tokens(vocabulary, engine)
            structure += judged.at_real_ids(corrupting_tokens(vocabulary, engine))

    dead, statuses = judged.dead(verdicts.deaths), Counter(verdicts.status.values())
    failing, new = [*structure, *dead], None
    if inputs.baseline is not None:
        failing = new = [f for f in failing if _key_of(vars(f)) not in inputs.baseline]
    defects = judged.findings("defect", token_defects(vocabulary))
    defects += [
        token_finding(subject.tokenizer.vocabulary, token, "defect", "untrained", _UNTRAINED)
        for token in inputs.untrained
    ]
    undecided = ((token, "undecided", _UNDECIDED) for token in verdicts.having(Status.UNDECIDED))
    report = AuditReport(
        tokenizer=subject.tokenizer.name,
        kind=vocabulary.kind,
        size=len(vocabulary.all_ids),
        fingerprint=subject.tokenizer.vocabulary.fingerprint,
        passed=not failing,
        statuses={status.value: statuses[status] for status in Status},
        dead=dead,
        structure=structure,
        undecided=judged.findings("undecided", undecided),
        defects=defects,
        new=new,
        whole_word_only=judged.ids(verdicts.having(Status.WHOLE_WORD)),
        steps_only=judged.ids(verdicts.having(Status.STEP)),
        fragments=judged.ids(verdicts.having(Status.FRAGMENT)),
        uncomposable=judged.ids(uncomposable(vocabulary)),
        unused=None,
        scripts=script_shares(vocabulary, judged.real_ids),
        coverage=[],
        texts=[],
    )
    if not engine:
        warning = "The tokenizers library cannot run this tokenizer, so no token was judged."
        return replace(report, warnings=[warning])

    with progress.stage("measure"):
        report = replace(
            _with_text_measures(report, vocabulary, engine, inputs),
            dead_by_script=dead_by_script(vocabulary, verdicts.deaths, report.scripts),
            dead_costs=dead_costs(vocabulary, engine, verdicts.deaths, inputs.held_out),
        )
    if inputs.corpus:
        used = _tokens_used_by(inputs.corpus, len(vocabulary), engine, progress)
        unused = [token for token in verdicts.having(*_USABLE) if not used[token]]
        findings = judged.findings("defect", ((token, "unused", _UNUSED) for token in unused))
        report = replace(report, unused=judged.ids(unused), defects=report.defects + findings)
    lines = (line for text in inputs.held_out for line in text.lines)
    return replace(report, warnings=host_reading_warnings(subject.tokenizer, lines))


def _judged(subject: Subject) -> _Judged:
    vocabulary = subject.tokenizer.vocabulary
    if not is_sparse(len(vocabulary), len(vocabulary.all_ids)):
        return _Judged(vocabulary, subject.engine, range(len(vocabulary)))
    real_ids = sorted(set(vocabulary.all_ids.values()))
    tokens = [vocabulary.spellings[index] for index in real_ids]
    pipeline = vocabulary.pipeline.renumbered({t or "": at for at, t in enumerate(tokens)})
    merges = np.searchsorted(real_ids, vocabulary.merges).astype(np.int32)
    closed = vocabulary.build(pipeline, tokens, merges, vocabulary.scores[real_ids].tolist())
    engine = Engine(write_tokenizer(closed), subject.tokenizer.name) if subject.engine else None
    return _Judged(closed, engine, real_ids)


def _with_text_measures(
    report: AuditReport, vocabulary: Vocabulary, engine: Engine, inputs: AuditInputs
) -> AuditReport:
    texts = {**_ROUND_TRIPS, **{text.name: text.lines for text in inputs.held_out}}
    lossy = [f for name, lines in texts.items() for f in lossy_findings(name, lines, engine)]
    lists = inputs.word_lists.items()
    return replace(
        report,
        defects=lossy + report.defects,
        texts=text_fits(inputs.held_out, vocabulary, engine),
        coverage=[coverage(name, entries, vocabulary, engine) for name, entries in lists],
    )


def _tokens_used_by(
    corpus: Sequence[Source], size: int, engine: Engine, progress: Progress
) -> np.ndarray:
    used = np.zeros(size, dtype=bool)
    for source in corpus:
        batches: Iterable[list[str]]
        if source.is_running_text:
            batches = (pages(block, lines_each=20) for block in text_blocks(source))
        else:
            counts = CorpusReader(Resources(), progress).in_full(source).counts
            batches = [counts.chunks.to_pylist()]
        with progress.stage("encode corpus"):
            for batch in batches:
                for ids in engine.iterate(batch):
                    used[ids] = True
    return used


def read_baseline(path: Path) -> set[FindingKey]:
    """The dead tokens and faults that an earlier audit found."""
    data = parse_json(read_limited(path, 1 << 29), str(path))
    try:
        check_version(data, path, REPORT_VERSION)
        return set(map(_key_of, [*data["dead"], *data.get("structure", ())]))
    except (KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path} is not a baseline. Make one with `tokengraft audit --json`."
        ) from None


def _key_of(finding: Mapping[str, object]) -> FindingKey:
    """What makes a finding the same one as in a baseline."""
    if finding.get("token") is not None:
        return finding["id"], finding["token"]
    return finding["reason"], finding["evidence"]
