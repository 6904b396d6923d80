"""Why a token can be dead. docs/auditing.md gives the proof behind each reason."""

from dataclasses import dataclass
from enum import StrEnum

from tokengraft.alphabet import visible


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


@dataclass(frozen=True)
class Death:
    reason: Reason
    evidence: str


def quoted(text: str) -> str:
    return f'"{visible(text)}"'
