"""The one allocator: which tokens go, and who gets which slots."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice

from tokengraft.prune import Offer
from tokengraft.rechain import Graft
from tokengraft.surgery.ids import assign_ids
from tokengraft.vocab import IdPlan, Vocabulary


@dataclass(frozen=True, eq=False)
class Claim:
    graft: Callable[[Vocabulary, int], Graft]  # fills up to so many slots of a vocabulary
    tokens: int | None = None  # None: a part, by gain, of what the other claims leave
    weight: float = 1.0


@dataclass(frozen=True, eq=False)
class Allocation:
    vocabulary: Vocabulary
    ids: IdPlan
    grafts: list[Graft]  # one for each claim

    @property
    def by_claim(self) -> list[list[int]]:
        """The ids of each graft's entries."""
        following = iter(self.ids.grafted)
        return [list(islice(following, len(graft.entries))) for graft in self.grafts]


def allocate(host: Vocabulary, offer: Offer, slots: int, claims: Sequence[Claim]) -> Allocation:
    """Run the claims on a host that has lost as many tokens as they fill together.

    If the donors fill fewer slots than were freed, the last victims are put back, and the donors
    run again on that host. The second round keeps their budgets, so that no token is turned away
    for lack of room. Later rounds hold each donor to what it filled, which ends the loop.
    """
    budget, is_first = slots, True
    while True:
        pruned = host.without(offer.victims(slots))
        grafts = _run_in_order(pruned, budget, claims)
        filled = sum(len(graft.entries) for graft in grafts)
        if offer.victims(filled) == offer.victims(slots) and filled <= slots:
            break
        if filled < slots:
            slots = max(filled, offer.demanded + offer.extra)
            kept = [replace(c, tokens=len(g.entries)) for c, g in zip(claims, grafts, strict=True)]
        if not is_first:  # a donor that ran short keeps what it filled; the others keep their parts
            budget, claims = slots, kept
        is_first = False
    vocabulary, ids = assign_ids(host, grafts[-1].vocabulary, offer.victims(slots))
    return Allocation(vocabulary, ids, [replace(graft, vocabulary=vocabulary) for graft in grafts])


def _run_in_order(vocabulary: Vocabulary, slots: int, claims: Sequence[Claim]) -> list[Graft]:
    shared = slots - sum(claim.tokens or 0 for claim in claims)
    parts = _parts_by_gain(vocabulary, shared, [c for c in claims if c.tokens is None])
    grafts, unused = [], 0
    for claim in claims:
        budget = parts.pop(0) + unused if claim.tokens is None else claim.tokens
        grafts.append(claim.graft(vocabulary, budget))
        vocabulary = grafts[-1].vocabulary
        if claim.tokens is None:
            unused = budget - len(grafts[-1].entries)
    return grafts


def _parts_by_gain(vocabulary: Vocabulary, slots: int, claims: Sequence[Claim]) -> list[int]:
    """Try each donor alone on all the slots, then give each slot to the greatest weighted gain."""
    if len(claims) < 2:
        return [slots] * len(claims)
    bids = []
    for number, claim in enumerate(claims):
        gains = [e.gain * claim.weight for e in claim.graft(vocabulary, slots).entries]
        # A token is worth at least as much as those that must wait for it.
        bids += [(-gain, number) for gain in accumulate(reversed(gains), max)]
    won = Counter(number for _, number in sorted(bids)[:slots])
    return [won[number] for number in range(len(claims))]
