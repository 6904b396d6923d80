"""A verdict on each token. Live takes a witness, dead takes a proof, and the rest is undecided."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from tokengraft.unicode.scripts import is_fragment
from tokengraft.validate.deaths import Death
from tokengraft.validate.model_proofs import model_deaths
from tokengraft.validate.pipeline_proofs import PipelineProofs
from tokengraft.validate.witness import WitnessSearch
from tokengraft.vocab import Engine, Vocabulary


class Status(StrEnum):
    LIVE = "live"
    SPECIAL = "special"
    BYTE = "byte"
    FRAGMENT = "fragment"  # part of a character, produced inside longer text
    STEP = "step"  # not seen in an encoding, but builds a token that is
    WHOLE_WORD = "whole-word"  # reached by look-up, never by the merges
    UNDECIDED = "undecided"
    DEAD = "dead"


@dataclass(frozen=True)
class Verdicts:
    status: dict[int, Status]
    deaths: dict[int, Death]
    witnesses: dict[int, str]

    def having(self, *statuses: Status) -> list[int]:
        return sorted(token for token, status in self.status.items() if status in statuses)


def judge_tokens(
    vocabulary: Vocabulary,
    engine: Engine,
    tokens: Iterable[int] | None = None,
    examples: Callable[[int], Iterable[str]] | None = None,
    thorough: bool = True,
) -> Verdicts:
    """Judge some tokens, or all. Without `thorough`, a step needs no witness of its own."""
    if tokens is None:
        tokens = (index for index, token in enumerate(vocabulary.spellings) if token is not None)
    status = dict.fromkeys(tokens, Status.UNDECIDED)
    status |= dict.fromkeys(status.keys() & vocabulary.byte_ids, Status.BYTE)
    status |= dict.fromkeys(status.keys() & vocabulary.special_ids, Status.SPECIAL)
    search, proofs = WitnessSearch(vocabulary, engine), PipelineProofs(vocabulary)

    def steps() -> np.ndarray:
        witnessed = np.zeros(len(vocabulary), dtype=bool)
        witnessed[list(search.found)] = True
        return vocabulary.graph.with_parts(witnessed)

    def needing_proof(missing: list[int]) -> list[int]:
        if thorough:
            return missing
        is_step = steps()
        return [token for token in missing if not is_step[token]]

    missing = search.alone([token for token, now in status.items() if now == Status.UNDECIDED])
    deaths = {t: death for t in missing if (death := proofs.impossible_spelling(t))}
    deaths |= model_deaths(vocabulary, [token for token in missing if token not in deaths])
    missing = search.in_plain_contexts(needing_proof([t for t in missing if t not in deaths]))
    deaths |= {token: death for token in missing if (death := proofs.death(token))}
    missing = needing_proof([token for token in missing if token not in deaths])
    if examples:
        missing = needing_proof(search.with_attempts(missing, examples))
    search.in_any_context(missing)

    is_step = steps()
    cuts_characters = vocabulary.alphabet.byte_level
    for token in [token for token, now in status.items() if now == Status.UNDECIDED]:
        if token in search.found:
            status[token] = Status.LIVE
            if not vocabulary.graph.built[token] and vocabulary.looks_up_words:
                status[token] = Status.WHOLE_WORD
            elif cuts_characters and is_fragment(vocabulary.texts[token] or b""):
                status[token] = Status.FRAGMENT
        elif is_step[token]:
            status[token] = Status.STEP
            deaths.pop(token, None)
        elif token in deaths:
            status[token] = Status.DEAD
    return Verdicts(status, deaths, search.found)
