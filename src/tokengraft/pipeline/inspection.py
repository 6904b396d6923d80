"""Opening any tokenizer for inspection, also one that the engine refuses."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tokengraft.alphabet import visible
from tokengraft.engine import Engine
from tokengraft.errors import InputError
from tokengraft.formats.loading import LoadedTokenizer, load_tokenizer
from tokengraft.formats.shipped import disagreements
from tokengraft.formats.staging import check_apart, staged_file
from tokengraft.formats.tokenizer_json import Fault, write_tokenizer
from tokengraft.merge_graph import MergeGraph
from tokengraft.results import Finding
from tokengraft.validate.deaths import Death
from tokengraft.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Subject:
    tokenizer: LoadedTokenizer
    graph: MergeGraph
    engine: Engine | None  # of the sound part of a broken tokenizer, if even that loads
    structure: list[Finding]


def open_subject(reference: str | Path, pattern: str | None) -> Subject:
    loaded = load_tokenizer(reference, pattern, broken_ok=True)
    try:
        faults = [*loaded.faults, *disagreements(loaded)]
    except (KeyError, TypeError, IndexError, AttributeError):
        faults = [*loaded.faults, Fault("refused", "its post-processor or padding is malformed")]
    engine = None
    try:
        broken = any(fault.fatal for fault in faults)
        sound = write_tokenizer(_with_declared_ids(loaded.vocabulary)) if broken else loaded.source
        engine = Engine(sound, loaded.path.name)
    except InputError as error:
        faults.append(Fault("refused", str(error).partition(" `tokengraft")[0]))
    structure = [Finding("structure", fault.kind, visible(fault.message)) for fault in faults]
    return Subject(loaded, MergeGraph(loaded.vocabulary), engine, structure)


def _with_declared_ids(vocabulary: Vocabulary) -> Vocabulary:
    """Added tokens as entries of the model, which is the only way to pin their ids."""
    return replace(vocabulary, tokens=vocabulary.spellings)


def token_finding(
    vocabulary: Vocabulary, token: int, kind: str, reason: str, evidence: str
) -> Finding:
    return Finding(
        kind, reason, evidence, token, vocabulary.spellings[token], vocabulary.display(token)
    )


def dead_findings(vocabulary: Vocabulary, deaths: Mapping[int, Death]) -> list[Finding]:
    return [
        token_finding(vocabulary, token, "dead", death.reason.value, death.evidence)
        for token, death in sorted(deaths.items())
    ]


def check_report_paths(
    paths: Iterable[str | Path | None], tokenizers: Iterable[LoadedTokenizer]
) -> None:
    own = [file for tokenizer in tokenizers for file in tokenizer.files]
    for path in filter(None, paths):
        check_apart(Path(path), own)


def write_report(path: str | Path, text: str, encoding: str = "utf-8") -> None:
    with staged_file(Path(path)) as staged:
        staged.write_bytes(text.encode(encoding, "backslashreplace"))
