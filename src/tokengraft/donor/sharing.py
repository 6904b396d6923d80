"""Several donors and one offer: who gets which slots, and how many tokens go."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from tokengraft.donor.learned import LearnedDonor
from tokengraft.donor.ready_made import ReadyMadeDonor
from tokengraft.guard import Guard
from tokengraft.progress import Progress
from tokengraft.ragged import Ragged
from tokengraft.rechain import Graft, revive
from tokengraft.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Claim:
    donor: LearnedDonor | ReadyMadeDonor
    tokens: int | None = None  # None: a part, by gain, of what the other donors leave
    weight: float = 1.0
    guarded: Sequence[Ragged] = ()
    unbuilt: Sequence[int] = ()  # the host's tokens of these scripts that its merges do not build

    def graft(self, vocabulary: Vocabulary, slots: int, progress: Progress) -> Graft:
        with progress.stage("learn", slots) as advance:
            guard = Guard(vocabulary, self.guarded)
            graft = self.donor.graft(vocabulary, slots, guard, advance)
            # New tokens may leave one of those a single merge away. tiktoken and llama.cpp would
            # make that merge unasked, so it is made here too, and it costs no slot.
            left = set(self.unbuilt) - set(graft.revived)
            revival = revive(graft.vocabulary, sorted(left), 0, self.donor.rule.owns, guard)
            return graft.then(replace(revival, outcomes={}))


def fill_slots(
    host: Vocabulary,
    victims: Sequence[int],
    demanded: int,
    claims: Sequence[Claim],
    progress: Progress,
) -> list[Graft]:
    """Each donor's graft, on a host that has lost as many victims as they fill together.

    When donors run short the last victims are given back, and all is chained again against that
    host. Only if they fill fewer than `demanded` do the two numbers differ.
    """
    slots = len(victims)
    while True:
        grafts = _run_in_order(host.without(victims[:slots]), slots, claims, progress)
        filled = sum(len(graft.entries) for graft in grafts)
        if filled == slots or slots == demanded:
            return grafts
        slots = max(filled, demanded)
        # A donor that ran short keeps what it filled; the others keep their parts.
        claims = [
            replace(claim, tokens=len(graft.entries))
            for claim, graft in zip(claims, grafts, strict=True)
        ]


def _run_in_order(
    vocabulary: Vocabulary, slots: int, claims: Sequence[Claim], progress: Progress
) -> list[Graft]:
    shared = slots - sum(claim.tokens or 0 for claim in claims)
    parts = _parts_by_gain(vocabulary, shared, [c for c in claims if c.tokens is None], progress)
    grafts, unused = [], 0
    for claim in claims:
        budget = parts.pop(0) + unused if claim.tokens is None else claim.tokens
        grafts.append(claim.graft(vocabulary, budget, progress))
        vocabulary = grafts[-1].vocabulary
        if claim.tokens is None:
            unused = budget - len(grafts[-1].entries)
    return grafts


def _parts_by_gain(
    vocabulary: Vocabulary, slots: int, claims: Sequence[Claim], progress: Progress
) -> list[int]:
    """Try each donor alone on all the slots, then give each slot to the greatest weighted gain."""
    if len(claims) < 2:
        return [slots] * len(claims)
    bids = []
    for number, claim in enumerate(claims):
        gains = [e.gain * claim.weight for e in claim.graft(vocabulary, slots, progress).entries]
        # A token is worth at least as much as those that must wait for it.
        bids += [(-gain, number) for gain in accumulate(reversed(gains), max)]
    won = Counter(number for _, number in sorted(bids)[:slots])
    return [won[number] for number in range(len(claims))]
