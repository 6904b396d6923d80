"""`repair`: revive dead tokens by re-chaining them, with no change of ids."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tokengraft.commands.shared.inputs import source_paths, tokenizer_paths
from tokengraft.commands.shared.inspection import Subject, open_subject
from tokengraft.corpus.reading import read_held_out
from tokengraft.errors import InputError
from tokengraft.files import OutputFolder, write_files
from tokengraft.formats.changes import CHANGES, list_changes, write_changes
from tokengraft.formats.loading import TOKENIZER, TokenizerInput
from tokengraft.formats.shipped import tokenizer_files
from tokengraft.measure.probe import PROBE
from tokengraft.progress import Progress
from tokengraft.recipe import SourceInput, parse_sources
from tokengraft.results import RepairReport
from tokengraft.surgery.host import Host
from tokengraft.surgery.revival import prove_revival, revive_dead
from tokengraft.validate.liveness import judge_tokens
from tokengraft.vocab import Engine

_MENDED_BY_WRITING = ("duplicate-merge", "missing-token", "stale-side-file")


def repair(
    tokenizer: TokenizerInput,
    output: str | Path | None = None,
    *,
    text: Sequence[SourceInput] = (),
    pattern: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> RepairReport:
    """Append the merges that dead tokens lack. Without `output`, only say what would change."""
    progress = progress or Progress()
    sources = parse_sources(text)
    texts = {held.name: held.lines for held in read_held_out(sources)} or PROBE
    with progress.stage("read"):
        subject = open_subject(tokenizer, pattern)
    loaded, old = subject.tokenizer, subject.tokenizer.vocabulary
    host = Host(loaded.name, old, _usable_engine(subject), loaded.side_files.named_ids(old))
    folder = Path(output) if output else None
    inputs = source_paths(sources) + tokenizer_paths(loaded)
    target = OutputFolder(folder, "repair", inputs, force) if folder else None
    if target:
        target.check()

    with progress.stage("judge"):
        verdicts = judge_tokens(old, host.engine)
    with progress.stage("re-chain"):
        revival = revive_dead(host, verdicts)
    with progress.stage("prove"):
        files, left_out = tokenizer_files(revival.vocabulary, revival.ids, loaded)
        report = prove_revival(revival, Engine(files[TOKENIZER], "the repaired tokenizer"), texts)

    if target:
        origins = {token: {"role": "bridge"} for token in revival.ids.grafted}
        changes = list_changes(old, host.engine, revival.vocabulary, revival.ids, origins)
        with target.staged() as staged:
            write_files(staged, {**files, CHANGES: write_changes(changes)})
    mended = [finding for finding in subject.structure if finding.reason in _MENDED_BY_WRITING]
    return replace(report, output=folder, mended=mended, warnings=left_out + report.warnings)


def _usable_engine(subject: Subject) -> Engine:
    name, vocabulary = subject.tokenizer.name, subject.tokenizer.vocabulary
    if not vocabulary.is_plain_bpe:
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
