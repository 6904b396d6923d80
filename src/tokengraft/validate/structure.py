"""Opening any tokenizer for inspection, also one that the engine refuses."""

from dataclasses import dataclass

from tokengraft.formats.loading import LoadedTokenizer, TokenizerInput, load_tokenizer
from tokengraft.formats.shipped import disagreements
from tokengraft.formats.stale_ids import misdirected_ids
from tokengraft.formats.tokenizer_json import Fault, write_tokenizer
from tokengraft.results import Finding
from tokengraft.unicode.display import visible
from tokengraft.vocab import Engine
from tokengraft.vocab.engine import RefusedError
from tokengraft.vocab.numbering import pinned


@dataclass(frozen=True, eq=False)
class Subject:
    """A tokenizer under inspection, which may be broken."""

    tokenizer: LoadedTokenizer
    engine: Engine | None  # of the sound part of a broken tokenizer, if even that loads
    faults: list[Fault]

    @property
    def structure(self) -> list[Finding]:
        return list(map(fault_finding, self.faults))


def fault_finding(fault: Fault) -> Finding:
    return Finding("structure", fault.kind, visible(fault.message))


def open_subject(reference: TokenizerInput, pattern: str | None) -> Subject:
    loaded = load_tokenizer(reference, pattern, broken_ok=True)
    try:
        misdirected = misdirected_ids(loaded.side_files, loaded.vocabulary)
        faults = [*loaded.faults, *disagreements(loaded), *misdirected]
    except (KeyError, TypeError, IndexError, AttributeError):
        faults = [*loaded.faults, Fault("refused", "its post-processor or padding is malformed")]
    engine = None
    try:
        broken = any(fault.fatal for fault in faults)
        sound = write_tokenizer(pinned(loaded.vocabulary)) if broken else loaded.source
        engine = Engine(sound, loaded.name)
    except RefusedError as error:
        faults.append(Fault("refused", error.problem))
    return Subject(loaded, engine, faults)
