"""`repair`: revive dead tokens by re-chaining them, with no change of ids."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tokengraft.compression import sample, text_change
from tokengraft.engine import Engine
from tokengraft.errors import CheckError, InputError
from tokengraft.formats.changes import CHANGES, write_changes
from tokengraft.formats.shipped import write_tokenizer_folder
from tokengraft.formats.staging import check_folder, staged_folder, write_files
from tokengraft.formats.tokenizer_json import write_tokenizer
from tokengraft.guard import Guard
from tokengraft.merge_graph import MergeGraph
from tokengraft.pipeline.evaluation import read_held_out
from tokengraft.pipeline.inspection import Subject, dead_findings, open_subject, token_finding
from tokengraft.progress import Progress
from tokengraft.rechain import revive
from tokengraft.recipe import SourceInput, parse_sources
from tokengraft.results import RepairReport
from tokengraft.validate.deaths import Death, Reason
from tokengraft.validate.liveness import Status, Verdicts, judge_tokens
from tokengraft.validate.pipeline_proofs import PipelineProofs
from tokengraft.validate.probe import PROBE
from tokengraft.vocabulary import Vocabulary

_MENDED_BY_WRITING = ("duplicate-merge", "missing-token", "stale-side-file")
_OF_THE_MERGES = (Reason.NO_MERGE, Reason.DEAD_PART, Reason.EARLIER_MERGE)


def repair(
    tokenizer: str | Path,
    output: str | Path | None = None,
    *,
    text: Sequence[SourceInput] = (),
    pattern: str | None = None,
    progress: Progress | None = None,
) -> RepairReport:
    """Append the merges that dead tokens lack. Without `output`, only say what would change."""
    progress = progress or Progress()
    texts = {held.name: held.lines for held in read_held_out(parse_sources(text))} or PROBE
    with progress.stage("read"):
        subject = open_subject(tokenizer, pattern)
    loaded, old, before = subject.tokenizer, subject.graph.vocabulary, _usable_engine(subject)
    if output:
        check_folder(Path(output), loaded.input_paths)
    with progress.stage("judge"):
        verdicts = judge_tokens(subject.graph, before)
    with progress.stage("re-chain"):
        hopeless = _hopeless(subject, verdicts)
        new, bridges = _rechained(subject, verdicts, hopeless)
    with progress.stage("prove"):
        after = Engine(write_tokenizer(new), "the repaired tokenizer")
        outcome = judge_tokens(MergeGraph(new), after)
        _check(old, verdicts, outcome, bridges)

    usable = (Status.LIVE, Status.FRAGMENT, Status.STEP, Status.WHOLE_WORD)
    revived = [t for t in sorted(verdicts.deaths.keys() - bridges) if outcome.status[t] in usable]
    no_slot = "; no slot was free for its bridges"
    left = {
        token: hopeless.get(token)
        or Death(death.reason, death.evidence + no_slot * (token in outcome.deaths))
        for token, death in verdicts.deaths.items()
        if token not in bridges and outcome.status[token] not in usable
    }
    witnesses = {t: outcome.witnesses[t] for t in (*revived, *bridges) if t in outcome.witnesses}
    shown = list(witnesses.values())
    encodings = zip(witnesses, before.encode(shown), after.encode(shown), strict=True)
    warnings = []
    if output:
        with staged_folder(Path(output), loaded.input_paths) as staged:
            warnings = write_tokenizer_folder(staged, new, loaded)
            origins = {token: {"role": "bridge"} for token in bridges}
            write_files(staged, {CHANGES: write_changes(old, before, new, origins)})
    if revived:
        warnings.append("A model trained with this tokenizer has never seen the revived tokens.")
    return RepairReport(
        output=Path(output) if output else None,
        dead_before=len(verdicts.deaths),
        revived=dead_findings(old, {token: verdicts.deaths[token] for token in revived}),
        bridges=[
            token_finding(new, token, "bridge", "bridge", f'in place of "{old.display(token)}"')
            for token in sorted(bridges)
        ],
        left=dead_findings(old, left),
        mended=[finding for finding in subject.structure if finding.reason in _MENDED_BY_WRITING],
        changed_texts=[sample(new.display(t), (old, a), (new, b)) for t, a, b in encodings],
        texts=[text_change(n, x, before.encode(x), after.encode(x)) for n, x in texts.items()],
        warnings=warnings,
    )


def _usable_engine(subject: Subject) -> Engine:
    name, vocabulary = subject.tokenizer.name, subject.graph.vocabulary
    if vocabulary.kind != "BPE" or vocabulary.alphabet.continuation or vocabulary.alphabet.word_end:
        raise InputError(
            f"{name} is not a plain BPE, so it has no chains to mend. `audit` still works."
        )
    faults = [
        f.message for f in subject.tokenizer.faults if f.fatal and f.kind not in _MENDED_BY_WRITING
    ]
    if faults or subject.engine is None:
        problem = faults[0] if faults else subject.structure[-1].evidence
        raise InputError(
            f"{name} cannot be repaired without changing ids: {problem}. Mend that first."
        )
    return subject.engine


def _hopeless(subject: Subject, verdicts: Verdicts) -> dict[int, Death]:
    """Dead tokens that no merge could help, with the reason why not."""
    proofs = PipelineProofs(subject.graph.vocabulary)
    reasons = {
        token: proofs.death(token) if death.reason in _OF_THE_MERGES else death
        for token, death in verdicts.deaths.items()
    }
    return {token: death for token, death in reasons.items() if death}


def _rechained(
    subject: Subject, verdicts: Verdicts, hopeless: dict[int, Death]
) -> tuple[Vocabulary, set[int]]:
    """The repaired vocabulary, and the ids that bridges took."""
    graph, vocabulary = subject.graph, subject.graph.vocabulary
    named = {index for _, index, _ in subject.tokenizer.side_files.id_claims(vocabulary)}
    staying = np.ones(len(vocabulary), dtype=bool)
    staying[list(hopeless.keys() - named)] = False
    needed = graph.with_parts(staying)
    # The reverse of the build order frees a token only after all that stand on it.
    spare = [token for token in reversed(graph.build_order(hopeless)) if not needed[token]]
    curable = sorted(verdicts.deaths.keys() - hopeless.keys())
    graft = revive(vocabulary, curable, len(spare), lambda _: True, Guard(vocabulary))
    repaired, places = graft.vocabulary.without(spare[: len(graft.entries)]).settled_into(
        vocabulary
    )
    return repaired, set(places)


def _check(old: Vocabulary, before: Verdicts, after: Verdicts, bridges: set[int]) -> None:
    killed = [token for token in after.deaths if token not in before.deaths or token in bridges]
    if killed:
        raise CheckError(
            f"The repair would kill {len(killed):,} tokens, such as '{old.display(killed[0])}', so "
            "nothing was written. Please report this with the tokenizer."
        )
