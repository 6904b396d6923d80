"""`repair`: mend a tokenizer's structure and revive its dead tokens, with no change of ids."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tokengraft.commands.shared.inputs import source_paths, tokenizer_paths
from tokengraft.commands.shared.inspection import Subject, open_subject
from tokengraft.commands.shared.loaders import check_host_reading, check_result_opens
from tokengraft.corpus.reading import read_held_out
from tokengraft.errors import CheckError, InputError
from tokengraft.files import OutputFolder, write_files
from tokengraft.formats.changes import CHANGES, list_changes, write_changes
from tokengraft.formats.loading import TokenizerInput
from tokengraft.formats.shipped import tokenizer_files
from tokengraft.formats.stale_ids import mended_configs, spelled_claims
from tokengraft.formats.tokenizer_json import write_tokenizer
from tokengraft.measure.probe import PROBE
from tokengraft.progress import Progress
from tokengraft.recipe import SourceInput, parse_sources
from tokengraft.results import Finding, RepairReport
from tokengraft.surgery.host import Host
from tokengraft.surgery.mending import respelled, with_sound_ids, without_corruption
from tokengraft.surgery.revival import prove_revival, revive_dead
from tokengraft.validate.corruption import corrupting_tokens
from tokengraft.validate.liveness import judge_tokens
from tokengraft.vocab import Engine, Vocabulary


def repair(
    tokenizer: TokenizerInput,
    output: str | Path | None = None,
    *,
    text: Sequence[SourceInput] = (),
    pattern: str | None = None,
    grow: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> RepairReport:
    """Mend the structure, and append the merges that dead tokens lack.

    `grow` lets bridges take new ids. Without `output`, only say what would change.
    """
    progress = progress or Progress()
    sources = parse_sources(text)
    texts = {held.name: held.lines for held in read_held_out(sources)} or PROBE
    with progress.stage("read"):
        subject = open_subject(tokenizer, pattern)
    loaded, given = subject.tokenizer, _usable_engine(subject)
    folder = Path(output) if output else None
    inputs = source_paths(sources) + tokenizer_paths(loaded)
    target = OutputFolder(folder, "repair", inputs, force) if folder else None
    if target:
        target.check()

    with progress.stage("judge"):
        host, faults, warnings = _mended_host(subject, given, grow)
        verdicts = judge_tokens(host.vocabulary, host.engine)
    with progress.stage("re-chain"):
        revival = revive_dead(host, verdicts, grow)
    with progress.stage("prove"):
        new, ids = revival.vocabulary, revival.ids
        configs, unsure = mended_configs(loaded.side_files, loaded.vocabulary, new)
        files, left_out = tokenizer_files(new, ids, replace(loaded, side_files=configs))
        engine, unmended = _reopened(files, new)
        for fault in [fault for fault in unmended if fault.reason == "stale-side-file"]:
            del files[name := next(name for name in files if fault.evidence.startswith(f"{name} "))]
            left_out.append(f"The host's {name} is left out, since it could not be made to agree.")
            unmended.remove(fault)
        report = prove_revival(revival, given, engine, texts)
        lines = [line for content in texts.values() for line in content]
        warnings += check_host_reading(loaded, lines)
        if not (subject.structure or unmended):  # a broken host is nothing to compare with
            warnings += check_result_opens(files, engine, loaded, lines, bool(report.appended))

    if target:
        origins = {token: {"role": "bridge"} for token in ids.grafted}
        changes = list_changes(host.vocabulary, host.engine, new, ids, origins)
        changes["host_fingerprint"] = loaded.vocabulary.fingerprint
        changes["removed"] = [entry for entry in changes["removed"] if entry["token"] is not None]
        with target.staged() as staged:
            write_files(staged, {**files, CHANGES: write_changes(changes)})
    warnings += [*unsure, *left_out, *report.warnings]
    if report.appended:
        warnings.append(f"The model needs rows for {len(new):,} ids now.")
    if unmended:
        warnings.append(f"The result is still broken: {unmended[0].evidence}. Mend that by hand.")
    remaining = set(map(_subject_of, unmended))
    mended = [fault for fault in faults if _subject_of(fault) not in remaining]
    return replace(report, output=folder, mended=mended, unmended=unmended, warnings=warnings)


def _usable_engine(subject: Subject) -> Engine:
    faults = subject.tokenizer.faults
    problems = [f.message for f in faults if f.kind == "id-clash" and not f.of_added_token]
    problems += [f.evidence for f in subject.structure if f.reason == "refused"]
    if problems or subject.engine is None:
        raise InputError(
            f"{subject.tokenizer.name} cannot be repaired without changing ids: "
            f"{problems[0].rstrip('.')}. Mend that first."
        )
    return subject.engine


def _mended_host(
    subject: Subject, engine: Engine, grow: bool
) -> tuple[Host, list[Finding], list[str]]:
    """The tokenizer with all but its merges and holes mended, the faults it had, and warnings."""
    loaded = subject.tokenizer
    claims = spelled_claims(loaded.side_files, loaded.vocabulary)
    placed, warnings = with_sound_ids(loaded.name, loaded.vocabulary, claims)
    if placed is not loaded.vocabulary:
        engine = Engine(write_tokenizer(placed), loaded.name)
    corrupting = corrupting_tokens(placed, engine)
    if not (placed.is_plain_bpe or subject.structure or corrupting):
        raise InputError(
            f"{loaded.name} is not a plain BPE, so it has no chains to mend, and its structure is "
            "sound. `audit` still works."
        )
    mended = without_corruption(placed, {f.id for f in corrupting if f.id is not None})
    mended = respelled(mended) if grow and mended.is_plain_bpe else mended
    if mended is not placed:
        engine = Engine(write_tokenizer(mended), loaded.name)
    # No bridge may take an id that the configs still name once they are mended.
    named = mended_configs(loaded.side_files, loaded.vocabulary, mended)[0].named_ids(mended)
    return Host(loaded.name, mended, engine, named), subject.structure + corrupting, warnings


def _reopened(files: Mapping[str, bytes], meant: Vocabulary) -> tuple[Engine, list[Finding]]:
    """The result as the audit reads it: its engine, and its faults of structure."""
    with TemporaryDirectory() as folder:
        write_files(Path(folder), files)
        result = open_subject(folder, None)
    if not result.engine or result.engine.tokenizer.get_vocab() != meant.all_ids:
        raise CheckError(
            "The repaired tokenizer would not load with the ids that were planned, so nothing was "
            "written. Please report this with the tokenizer."
        )
    return result.engine, result.structure + corrupting_tokens(meant, result.engine)


def _subject_of(fault: Finding) -> tuple[str, object]:
    """What a fault is about, in words that a partial repair leaves as they were."""
    if fault.id is not None or fault.reason == "id-hole":
        return fault.reason, fault.id
    return fault.reason, fault.evidence.partition(", but ")[0]
