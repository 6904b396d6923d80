"""The slots that a recipe puts on offer, leaves first and cheapest first."""

import heapq
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from tokengraft.merge_graph import MergeGraph
from tokengraft.prune.cost import loss_costs
from tokengraft.prune.protection import always_kept, named_ids
from tokengraft.recipe import Prune
from tokengraft.scripts import main_script

TAIL, NAMED = "tail", "remove"
_DEMANDED, _FREE, _SPARED_SCRIPT, _RARE = range(4)  # the order in which kinds of victim go


@dataclass(frozen=True)
class Offer:
    """Any head of `order` can be removed: no token in it is a part of one that stays."""

    order: list[int]
    demanded: int  # so many at the head must go: wiped scripts and tokens named for removal
    held_back: dict[str, int]  # per wiped script, tokens that are protected or that others need


def make_offer(
    graph: MergeGraph,
    rules: Prune,
    donor_scripts: frozenset[str],
    protected: np.ndarray,
    dead: Collection[int] = (),
    untrained: Collection[int] = (),
) -> Offer:
    vocabulary = graph.vocabulary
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
    costs = loss_costs(graph)
    costs[list(dead)] = 0.0

    order, demanded = _leaves_first(graph, pools, tiers, costs, room)
    gone = Counter(pools[token] for token in order[:demanded])
    wanted = {script: sizes[script] for script, share in shares.items() if not share}
    wanted[NAMED] = pools.count(NAMED)
    held_back = {pool: size - gone[pool] for pool, size in wanted.items() if size > gone[pool]}
    return Offer(order, demanded, dict(sorted(held_back.items())))


def _leaves_first(
    graph: MergeGraph,
    pools: list[str | None],
    tiers: np.ndarray,
    costs: np.ndarray,
    room: dict[str, int],
) -> tuple[list[int], int]:
    """Take the cheapest leaf while its pool has room. Its parts may then become leaves."""
    uses = graph.uses()

    def entry(token: int) -> tuple[int, float, int]:
        return int(tiers[token]), float(costs[token]), -token

    leaves = [entry(token) for token in np.flatnonzero((uses == 0) & (tiers >= 0)).tolist()]
    heapq.heapify(leaves)
    order: list[int] = []
    demanded = 0
    while leaves:
        tier, _, negated = heapq.heappop(leaves)
        token = -negated
        pool = pools[token] or ""
        if room[pool] <= 0:
            continue
        room[pool] -= 1
        demanded += tier == _DEMANDED and demanded == len(order)
        order.append(token)
        for part in graph.parts[token].tolist():
            if part >= 0:
                uses[part] -= 1
                if not uses[part] and tiers[part] >= 0:
                    heapq.heappush(leaves, entry(part))
    return order, demanded
