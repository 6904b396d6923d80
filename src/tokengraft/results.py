"""What the commands return. `to_json()` gives what `--json` prints and reports store."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from pydantic_core import to_json

REPORT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Report:
    format_version: int = REPORT_VERSION
    warnings: list[str] = field(default_factory=list)

    # How a notebook draws it. The commands set this, since results know nothing of pages.
    draw: ClassVar[Callable[["Report"], str | None]] = lambda _: None

    def to_json(self) -> str:
        return to_json(self, indent=1, inf_nan_mode="null", exclude={"changes"}).decode()

    def _repr_html_(self) -> str | None:
        return Report.draw(self)


@dataclass(frozen=True)
class TextChange:
    """One text under two tokenizers. Words are separated by whitespace."""

    name: str
    lines: int
    words: int
    characters: int
    tokens_before: int
    tokens_after: int
    per_word_before: float
    per_word_after: float
    per_character_before: float
    per_character_after: float
    change_percent: float
    lines_changed: int
    share_of_lines_changed: float


@dataclass(frozen=True)
class ScriptChange:
    script: str
    before: int
    removed: int
    added: int
    after: int


@dataclass(frozen=True)
class Sample:
    """One line as readable tokens."""

    name: str
    before: list[str]
    after: list[str]


@dataclass(frozen=True)
class Curve:
    """Tokens per word with only the first new tokens, all pruning done."""

    name: str
    new_tokens: list[int]
    per_word: list[float]


@dataclass(frozen=True)
class Finding:
    kind: str  # dead, structure, undecided or defect
    reason: str
    evidence: str
    id: int | None = None
    token: str | None = None  # as the vocabulary spells it
    text: str | None = None  # as people read it


@dataclass(frozen=True)
class DonorReport:
    name: str
    slots: int
    roles: dict[str, int]  # slots by what fills them
    outcomes: dict[str, int]  # the tokens that the donor offered, by what became of them
    examples: dict[str, list[str]]


@dataclass(frozen=True, kw_only=True)
class EmbedReport(Report):
    output: Path
    fingerprint: str
    method: str
    rows: int
    tensors: list[str]


@dataclass(frozen=True, kw_only=True)
class HealReport(Report):
    output: Path
    device: str
    rows: int
    steps: int
    tokens: int
    minutes: float
    first_loss: float
    last_loss: float


@dataclass(frozen=True, kw_only=True)
class AdaptReport(Report):
    host: str
    output: Path | None  # None until it is saved
    size: int
    host_fingerprint: str
    fingerprint: str
    slots_on_offer: int
    slots_filled: int
    replaced: int  # slots filled, less the spellings that came back
    scripts: list[ScriptChange]
    donors: list[DonorReport]
    texts: list[TextChange]
    probe: list[TextChange]
    curves: list[Curve]
    samples: list[Sample]
    outside_no_drift: list[str]  # scripts that share a new token's leading bytes
    tokens_checked: int
    texts_checked: int
    seconds: dict[str, float]
    embed: EmbedReport | None = None
    heal: HealReport | None = None
    # What changes.json holds. It is long, so `to_json` leaves it out.
    changes: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class ScriptOffer:
    script: str
    tokens: int
    on_offer: int
    taken: int
    samples: list[str]
    cost_percent: dict[str, float]  # by evaluation text


@dataclass(frozen=True, kw_only=True)
class PlanReport(Report):
    host: str
    size: int
    slots_on_offer: int
    slots_wanted: int
    scripts: list[ScriptOffer]
    texts: list[TextChange]  # after pruning alone
    probe: list[TextChange]


@dataclass(frozen=True)
class ScriptShare:
    script: str
    tokens: int
    share: float
    median_id: int
    by_tenth: list[int]  # tokens in each tenth of the ids


@dataclass(frozen=True)
class Coverage:
    name: str
    entries: int
    single_tokens: int
    share: float
    missing: list[str]


@dataclass(frozen=True)
class TextFit:
    name: str
    tokens: int
    fewest_tokens: int
    excess_percent: float
    unknown_tokens: int
    lossy_lines: int


@dataclass(frozen=True, kw_only=True)
class AuditReport(Report):
    tokenizer: str
    kind: str
    size: int
    fingerprint: str
    passed: bool
    statuses: dict[str, int]
    dead: list[Finding]
    structure: list[Finding]
    undecided: list[Finding]
    defects: list[Finding]
    new: list[Finding] | None  # with a baseline: the dead and broken that it does not list
    whole_word_only: list[int]
    steps_only: list[int]
    fragments: list[int]
    uncomposable: list[int]
    unused: list[int] | None
    scripts: list[ScriptShare]
    coverage: list[Coverage]
    texts: list[TextFit]

    @property
    def findings(self) -> list[Finding]:
        return [*self.structure, *self.dead, *self.undecided, *self.defects]


@dataclass(frozen=True)
class Derivation:
    id: int
    token: str
    text: str
    rank: int | None = None
    parts: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class MergeStep:
    action: str  # start, merge, look-up or split
    rank: int | None
    pieces: list[str]


@dataclass(frozen=True)
class TokenVerdict:
    id: int
    token: str
    text: str
    status: str
    reason: str | None
    evidence: str | None
    witness: str | None
    builds: int  # tokens whose derivations use it


@dataclass(frozen=True, kw_only=True)
class Explanation(Report):
    text: str
    ids: list[int]
    steps: list[list[MergeStep]]  # for each pre-token
    derivations: list[Derivation]  # of the tokens in `ids`, each after its parts
    verdict: TokenVerdict | None = None


@dataclass(frozen=True)
class Lineage:
    tokenizer: str
    size: int
    shared_tokens: int
    shared_ids: int
    merge_order_agreement: float | None


@dataclass(frozen=True)
class ModelScore:
    model: str
    text: str
    bits_per_byte: float
    tokens: int
    characters_per_second: float


@dataclass(frozen=True, kw_only=True)
class Comparison(Report):
    """Every tokenizer against the first."""

    tokenizers: list[str]
    texts: list[list[TextChange]]  # for each tokenizer after the first
    lineage: list[Lineage]
    samples: list[Sample]
    models: list[ModelScore]


@dataclass(frozen=True, kw_only=True)
class RepairReport(Report):
    output: Path | None
    dead_before: int
    revived: list[Finding]
    bridges: list[Finding]
    left: list[Finding]
    mended: list[Finding]
    changed_texts: list[Sample]
    texts: list[TextChange]


@dataclass(frozen=True, kw_only=True)
class TrainReport(Report):
    output: Path
    size: int
    merges: int
    byte_level: bool
    fingerprint: str


@dataclass(frozen=True, kw_only=True)
class CountReport(Report):
    output: Path
    words: int
    distinct: int
    skipped: int
    cached: bool
    seconds: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class ExportReport(Report):
    output: Path
    format: str
    checked_with: str | None  # the runtime, where it is installed
    texts_checked: int
