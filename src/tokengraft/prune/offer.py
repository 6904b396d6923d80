"""The slots that a recipe puts on offer, leaves first and cheapest first."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tokengraft.prune.estimate import Usage
from tokengraft.prune.harm import Harm, Ledger
from tokengraft.prune.protection import always_kept, letters, named_ids
from tokengraft.recipe import Prune
from tokengraft.unicode.scripts import main_script
from tokengraft.vocab import Vocabulary

REST, NAMED = "tail", "remove"
_DEMANDED, _FREE, _SPARED_SCRIPT, _RARE, _LETTER = range(5)  # the order in which victims go
_SHORTLIST = 1.5  # times the tokens needed
_SHORTEST_LIST = 50_000  # so that a small budget takes the first victims of a larger one


@dataclass(frozen=True)
class Offer:
    """Any head of `order` can be removed: no token in it is a part of one that stays."""

    order: list[int]
    demanded: int  # so many at the head must go: wiped scripts and tokens named for removal
    held_back: dict[str, int]  # per wiped script, tokens that are protected or that others need
    # Ids to append, which are used before any victim. Below zero: ids to give up for good.
    extra: int = 0
    beyond: Sequence[int] = ()  # could go too, but are too dear to have been put in order
    binding: str = ""  # what keeps more from being on offer, where that is a limit
    ledger: Ledger | None = None  # where the usage of languages was given

    @property
    def slots(self) -> int:
        return len(self.order) + len(self.beyond) + self.extra

    def victims(self, slots: int) -> list[int]:
        """What must go to make room for so many tokens. A hole in the ids may stand in `order`."""
        return self.order[: max(slots - self.extra, self.demanded)]


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is known of a host's tokens, beside its vocabulary."""

    protected: np.ndarray
    dead: Collection[int] = ()
    untrained: Collection[int] = ()
    grafted: Sequence[int] = ()  # by an earlier run
    usage: Sequence[Usage] = ()  # for `least_harm`


def host_costs(host: Vocabulary, evidence: Evidence) -> np.ndarray:
    """An earlier graft's tokens cost what the host's own do, counted from its most frequent."""
    costs = host.loss_costs()
    if evidence.grafted:
        ranked = np.sort(costs)[::-1][: len(evidence.grafted)]
        costs[evidence.grafted] = np.maximum(costs[evidence.grafted], ranked)
    costs[list(evidence.dead)] = 0.0
    return costs


def make_offer(
    host: Vocabulary,
    rules: Prune,
    donor_scripts: frozenset[str],
    evidence: Evidence,
    needed: int | None = None,
) -> Offer:
    """With `least_harm`, only about as many as are `needed` are put in order."""
    shares = dict(rules.keep)
    if rules.only:
        others = {script for scripts in set(host.scripts) for script in scripts}
        shares = dict.fromkeys(others - set(rules.only), 0.0) | shares
    in_use = donor_scripts.union(*(host.scripts[token] for token in evidence.grafted))
    pools = _pools(host, rules, shares, in_use - {"Latin"}, evidence.dead)
    sizes = Counter(pools)
    room = {s: sizes[s] - math.ceil(share * sizes[s] - 1e-9) for s, share in shares.items()}
    room |= {REST: rules.tail or len(host), NAMED: len(host)}
    lettered, costs = letters(host), host_costs(host, evidence)
    tiers = _tiers(host, rules, shares, pools, evidence)
    tiers[lettered & (tiers > _FREE)] = -1 if rules.least_harm else _LETTER
    tier, spare = tiers.tolist(), tiers >= 0
    turn = np.argsort(np.lexsort((-np.arange(len(host)), costs, tiers))).tolist()
    harm = (
        Harm(host, costs, lettered, evidence.usage, rules.max_change_percent)
        if evidence.usage
        else None
    )
    steering = harm if rules.least_harm else None

    def price(token: int) -> int:
        return int(tier[token] << 32 | steering.price(token) if steering else turn[token])

    def take(token: int) -> bool:
        pool = pools[token] or ""
        if room[pool] <= 0 or (harm and not harm.take(token, always=tier[token] == _DEMANDED)):
            return False
        room[pool] -= 1
        return True

    beyond: list[int] = []
    if steering and needed is not None and not rules.has_quotas and np.isinf(steering.limits).all():
        could_go = np.flatnonzero(~host.graph.with_parts(~spare))
        by_price = could_go[np.lexsort((steering.first_prices()[could_go], tiers[could_go]))]
        needed = max(needed, int((tiers == _DEMANDED).sum()))
        spare[by_price[max(int(_SHORTLIST * needed) + 2000, _SHORTEST_LIST) :]] = False
        order = list(islice(host.graph.peel(spare, price, take), needed))
        beyond = np.setdiff1d(could_go, order).tolist() if len(order) == needed else []
    else:
        order = list(host.graph.peel(spare, price, take))
    demanded = next((n for n, token in enumerate(order) if tier[token] != _DEMANDED), len(order))

    gone = Counter(pools[token] for token in order[:demanded])
    wanted = {pool: sizes[pool] for pool in (*shares, NAMED) if not shares.get(pool)}
    held_back = {pool: size - gone[pool] for pool, size in wanted.items() if size > gone[pool]}
    ledger = harm.ledger() if harm else None
    held_back = dict(sorted(held_back.items()))
    return Offer(order, demanded, held_back, 0, beyond, _binding(rules, harm), ledger)


def _pools(
    host: Vocabulary,
    rules: Prune,
    shares: Mapping[str, float],
    in_use: frozenset[str],
    dead: Collection[int],
) -> list[str | None]:
    """The quota that each token counts toward, if any offers it."""
    spare = in_use if rules.spare is None else frozenset(rules.spare)
    rest = REST if rules.tail or rules.least_harm else None

    def pool_of(scripts: frozenset[str]) -> str | None:
        if scripts and scripts <= shares.keys():
            return main_script(scripts)
        if rules.only and not any(shares.get(script) for script in scripts):
            wiped = scripts - set(rules.only)  # `only` spares no token that mixes scripts
            if wiped:
                return main_script(wiped)
        # English keeps its ids only if the runs of signs stay too.
        return None if spare & (scripts or ({"Latin"} if rules.least_harm else set())) else rest

    pool_by_scripts = {scripts: pool_of(scripts) for scripts in set(host.scripts)}
    pools = [pool_by_scripts[scripts] for scripts in host.scripts]
    for token in named_ids(host, rules.remove, "prune.remove"):
        pools[token] = NAMED
    for token in dead:
        pools[token] = pools[token] or rest
    return pools


def _tiers(
    host: Vocabulary,
    rules: Prune,
    shares: Mapping[str, float],
    pools: Sequence[str | None],
    evidence: Evidence,
) -> np.ndarray:
    """When each token's turn comes; -1 for never."""
    quota = _RARE if rules.least_harm else _SPARED_SCRIPT
    tier_of = {s: quota if share else _DEMANDED for s, share in shares.items()}
    tier_of |= {REST: _RARE, NAMED: _DEMANDED}
    tiers = np.array([tier_of.get(pool or "", -1) for pool in pools])
    never, signs = always_kept(host)
    signs[list(evidence.dead)] = False
    free = np.zeros(len(host), dtype=bool)
    free[[*evidence.dead, *evidence.untrained]] = True
    tiers[free & (tiers > _FREE)] = _FREE
    tiers[never | evidence.protected | (signs & (tiers != _DEMANDED))] = -1
    return tiers


def _binding(rules: Prune, harm: Harm | None) -> str:
    if harm and harm.refusals:
        row = harm.refusals.most_common(1)[0][0]
        return f"the max_change_percent of {100 * harm.limits[row]:g} for {harm.names[row]}"
    keys = ("keep_languages", "protect_text", "spare", "keep", "tail")
    given = [f"prune.{key}" for key in keys if getattr(rules, key)]
    return " or ".join(given) if rules.least_harm or rules.keep_languages else ""
