"""The slots that a recipe puts on offer, leaves first and cheapest first."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from tokengraft.prune.protection import always_kept, named_ids
from tokengraft.recipe import Prune
from tokengraft.unicode.scripts import main_script
from tokengraft.vocab import Vocabulary

TAIL, NAMED = "tail", "remove"
_DEMANDED, _FREE, _SPARED_SCRIPT, _RARE = range(4)  # the order in which kinds of victim go


@dataclass(frozen=True)
class Offer:
    """Any head of `order` can be removed: no token in it is a part of one that stays."""

    order: list[int]
    demanded: int  # so many at the head must go: wiped scripts and tokens named for removal
    held_back: dict[str, int]  # per wiped script, tokens that are protected or that others need
    # Ids to append, which are used before any victim. Below zero: ids to give up for good.
    extra: int = 0

    @property
    def slots(self) -> int:
        return len(self.order) + self.extra

    def victims(self, slots: int) -> list[int]:
        """What must go to make room for so many tokens. A hole in the ids may stand in `order`."""
        return self.order[: max(slots - self.extra, self.demanded)]


def make_offer(
    vocabulary: Vocabulary,
    rules: Prune,
    donor_scripts: frozenset[str],
    protected: np.ndarray,
    dead: Collection[int] = (),
    untrained: Collection[int] = (),
) -> Offer:
    shares = dict(rules.keep)
    if rules.only:
        others = {script for scripts in set(vocabulary.scripts) for script in scripts}
        shares = dict.fromkeys(others - set(rules.only), 0.0) | shares
    spare = donor_scripts - {"Latin"} if rules.spare is None else frozenset(rules.spare)

    def pool_of(scripts: frozenset[str]) -> str | None:
        if scripts and scripts <= shares.keys():
            return main_script(scripts)
        if rules.only and not any(shares.get(script) for script in scripts):
            wiped = scripts - set(rules.only)  # `only` spares no token that mixes scripts
            if wiped:
                return main_script(wiped)
        return TAIL if rules.tail and not scripts & spare else None

    pool_by_scripts = {scripts: pool_of(scripts) for scripts in set(vocabulary.scripts)}
    pools = [pool_by_scripts[scripts] for scripts in vocabulary.scripts]
    sizes = Counter(pools)
    room = {s: sizes[s] - math.ceil(share * sizes[s] - 1e-9) for s, share in shares.items()}
    room |= {TAIL: rules.tail, NAMED: len(vocabulary)}
    tier_of = {s: _SPARED_SCRIPT if share else _DEMANDED for s, share in shares.items()}
    tier_of |= {TAIL: _RARE, NAMED: _DEMANDED}

    for token in named_ids(vocabulary, rules.remove, "prune.remove"):
        pools[token] = NAMED
    for token in dead:
        pools[token] = pools[token] or (TAIL if rules.tail else None)
    tiers = np.array([tier_of.get(pool or "", -1) for pool in pools])
    never, signs = always_kept(vocabulary)
    signs[list(dead)] = False
    free = np.zeros(len(vocabulary), dtype=bool)
    free[[*dead, *untrained]] = True
    tiers[free & (tiers > _FREE)] = _FREE
    tiers[never | protected | (signs & (tiers != _DEMANDED))] = -1
    costs = vocabulary.loss_costs()
    costs[list(dead)] = 0.0

    tier, cost = tiers.tolist(), costs.tolist()

    def take(token: int) -> bool:
        room[pools[token] or ""] -= 1
        return room[pools[token] or ""] >= 0

    order = list(vocabulary.graph.peel(tiers >= 0, lambda t: (tier[t], cost[t], -t), take))
    demanded = next((n for n, token in enumerate(order) if tier[token] != _DEMANDED), len(order))
    gone = Counter(pools[token] for token in order[:demanded])
    wanted = {script: sizes[script] for script, share in shares.items() if not share}
    wanted[NAMED] = pools.count(NAMED)
    held_back = {pool: size - gone[pool] for pool, size in wanted.items() if size > gone[pool]}
    return Offer(order, demanded, dict(sorted(held_back.items())))
