"""Why a token can be dead. docs/auditing.md gives the proof behind each reason."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from tokengraft.results import Finding
from tokengraft.unicode.display import visible
from tokengraft.vocab import Vocabulary


class Reason(StrEnum):
    NO_MERGE = "no-merge"
    DEAD_PART = "dead-part"
    EARLIER_MERGE = "earlier-merge"
    OUTSCORED = "outscored"
    TOO_LONG = "too-long"
    PRE_TOKENIZER = "pre-tokenizer"
    NORMALIZER = "normalizer"
    ADDED_TOKEN = "added-token"
    INVALID_UTF8 = "invalid-utf8"
    OUTSIDE_ALPHABET = "outside-alphabet"
    EMPTY = "empty"


OF_THE_MERGES = (Reason.NO_MERGE, Reason.DEAD_PART, Reason.EARLIER_MERGE)  # `repair` mends these


@dataclass(frozen=True)
class Death:
    reason: Reason
    evidence: str
    part: int | None = None  # for `DEAD_PART`, the id of the part that is never built

    @property
    def explanation(self) -> str:
        if self.part is None:
            return self.evidence
        return f"{self.evidence} (id {self.part}), never built"


def quoted(text: str) -> str:
    return f'"{visible(text)}"'


def token_finding(
    vocabulary: Vocabulary, token: int, kind: str, reason: str, evidence: str
) -> Finding:
    return Finding(
        kind, reason, evidence, token, vocabulary.spellings[token], vocabulary.display(token)
    )


def dead_findings(vocabulary: Vocabulary, deaths: Mapping[int, Death]) -> list[Finding]:
    return [
        token_finding(vocabulary, token, "dead", death.reason.value, death.explanation)
        for token, death in sorted(deaths.items())
    ]
