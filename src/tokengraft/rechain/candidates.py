"""What a donor offers, and what became of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from tokengraft.vocab import Vocabulary


class Role(StrEnum):
    TOKEN = "token"
    PHRASE = "phrase"
    CHARACTER = "character"
    BRIDGE = "bridge"
    SPECIAL = "special"
    LOOK_UP_BRIDGE = "whole-word-bridge"  # toward a token of the host that only look-up reached


class Outcome(StrEnum):
    GRAFTED = "grafted"
    BRIDGED = "bridged"  # grafted, by way of tokens that the donor did not ask for
    PRESENT = "already-there"
    NO_ROOM = "no-room"
    GUARDED = "guarded"
    FOREIGN = "outside-donor-scripts"
    NO_WORD = "not-a-word"
    NO_CHARACTER = "missing-character"
    OUTSCORED = "outscored"
    SPLIT = "split-by-pre-tokenizer"
    REWRITTEN = "rewritten-by-normalizer"
    SHADOWED = "shadowed-by-added-token"


class Candidate(NamedTuple):
    text: bytes
    gain: float = 0.0  # tokens saved per word of the donor's text
    role: Role = Role.TOKEN
    score: float | None = None  # for a Unigram host


class Join(NamedTuple):
    """A token for the merges to build. The n-th of a list goes by the id `len(vocabulary) + n`."""

    entry: Candidate
    left: int = -1  # a character has no parts
    right: int = -1
    existing: int | None = None  # its id, where the vocabulary holds it but never builds it


@dataclass(frozen=True)
class Graft:
    vocabulary: Vocabulary
    entries: Sequence[Candidate] = ()  # one for each slot filled, in the order of the new ids
    outcomes: Mapping[bytes, Outcome] = field(default_factory=dict)
    appended_merges: int = 0
    revived: Sequence[int] = ()  # tokens that the merges did not build before; they take no slot

    def then(self, later: "Graft") -> "Graft":
        settled = {text: was for text, was in self.outcomes.items() if was != Outcome.NO_ROOM}
        return Graft(
            later.vocabulary,
            [*self.entries, *later.entries],
            {**self.outcomes, **later.outcomes, **settled},
            self.appended_merges + later.appended_merges,
            [*self.revived, *later.revived],
        )
