"""The one route by which a token enters a vocabulary."""

from collections.abc import Callable, Sequence

from tokengraft.guard import Guard
from tokengraft.rechain.chaining import chain_tokens
from tokengraft.rechain.graft import Candidate, Graft, Outcome, Role
from tokengraft.rechain.revival import revive
from tokengraft.rechain.scoring import add_pieces
from tokengraft.vocabulary import Vocabulary

__all__ = ["Candidate", "Graft", "Outcome", "Role", "rechain", "revive"]


def rechain(
    vocabulary: Vocabulary,
    candidates: Sequence[Candidate],
    slots: int,
    owns: Callable[[bytes], bool],
    guard: Guard,
) -> Graft:
    """Take candidates in order while `slots` last. Every new token must satisfy `owns`."""
    if not candidates:
        return Graft(vocabulary)
    enter = chain_tokens if vocabulary.kind == "BPE" else add_pieces
    return enter(vocabulary, candidates, slots, owns, guard)
