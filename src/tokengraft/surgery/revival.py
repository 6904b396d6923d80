"""The operation behind `repair`: dead tokens are chained, by way of bridges where needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tokengraft.errors import CheckError
from tokengraft.measure.compression import sample, text_change
from tokengraft.prune import Offer
from tokengraft.rechain import Graft, revive
from tokengraft.results import RepairReport
from tokengraft.surgery.host import Host
from tokengraft.surgery.mending import holes, pinned, with_placeholders
from tokengraft.surgery.slots import Claim, allocate
from tokengraft.validate.deaths import Death, Reason, dead_findings, token_finding
from tokengraft.validate.liveness import Status, Verdicts, judge_tokens
from tokengraft.validate.pipeline_proofs import PipelineProofs
from tokengraft.vocab import Engine, Guard, IdPlan, Vocabulary

_OF_THE_MERGES = (Reason.NO_MERGE, Reason.DEAD_PART, Reason.EARLIER_MERGE)
_USABLE = (Status.LIVE, Status.FRAGMENT, Status.STEP, Status.WHOLE_WORD)


@dataclass(frozen=True, eq=False)
class Revival:
    host: Host
    verdicts: Verdicts  # on the host
    hopeless: dict[int, Death]  # dead tokens that no merge could help, with the reason why not
    vocabulary: Vocabulary
    ids: IdPlan
    placeholders: list[int]
    could_grow: bool  # whether more slots would have revived more


def revive_dead(host: Host, verdicts: Verdicts, grow: bool = False) -> Revival:
    """Bridges take holes first. Then they are appended, or else take hopeless tokens' slots."""
    old, proofs = host.vocabulary, PipelineProofs(host.vocabulary)
    reasons = {
        token: proofs.death(token) if death.reason in _OF_THE_MERGES else death
        for token, death in verdicts.deaths.items()
    }
    hopeless = {token: death for token, death in reasons.items() if death}
    curable = sorted(verdicts.deaths.keys() - hopeless.keys()) if old.is_plain_bpe else []

    def graft(pruned: Vocabulary, slots: int) -> Graft:
        return revive(pruned, curable, slots, lambda _: True, Guard(pruned))

    unbounded = graft(old, 2 * sum(len(old.texts[token] or b"") for token in curable))
    needed, named = len(unbounded.entries), set(host.named_ids)
    order = [hole for hole in holes(old) if hole not in named]
    if not grow:
        spare = np.zeros(len(old), dtype=bool)
        spare[list(hopeless.keys() - named)] = True
        order += old.graph.peel(spare, lambda token: -token, lambda _: True)
    offer = Offer(order, 0, {}, extra=max(needed - len(order), 0) if grow else 0)
    # Once pinned, an added token's spelling cannot be given to a bridge as well.
    base = pinned(old) if offer.extra else old
    allocation = allocate(base, offer, min(offer.slots, 2 * needed), [Claim(graft)])
    could_grow = len(allocation.grafts[0].revived) < len(unbounded.revived)
    new, placeholders = with_placeholders(allocation.vocabulary)
    return Revival(host, verdicts, hopeless, new, allocation.ids, placeholders, could_grow)


def prove_revival(
    revival: Revival, original: Engine, after: Engine, texts: Mapping[str, Sequence[str]]
) -> RepairReport:
    """`original` is the tokenizer as it was given; the host has had its structure mended."""
    old, before, new = revival.host.vocabulary, revival.host.engine, revival.vocabulary
    deaths, bridges = revival.verdicts.deaths, set(revival.ids.grafted)
    outcome = judge_tokens(new, after)
    if killed := [token for token in outcome.deaths if token not in deaths or token in bridges]:
        raise CheckError(
            f"The repair would kill {len(killed):,} tokens, such as '{old.display(killed[0])}', so "
            "nothing was written. Please report this with the tokenizer."
        )
    revived = [t for t in sorted(deaths.keys() - bridges) if outcome.status[t] in _USABLE]
    no_slot = "; no slot was free for its bridges, which --grow appends" * revival.could_grow
    left = {
        token: revival.hopeless.get(token)
        or Death(death.reason, death.evidence + no_slot * (token in outcome.deaths))
        for token, death in deaths.items()
        if token not in bridges and outcome.status[token] not in _USABLE
    }
    witnesses = {t: outcome.witnesses[t] for t in (*revived, *bridges) if t in outcome.witnesses}
    shown = list(witnesses.values())
    encodings = zip(witnesses, before.encode(shown), after.encode(shown), strict=True)
    unseen = "A model trained with this tokenizer has never seen the revived tokens."
    return RepairReport(
        output=None,
        dead_before=len(deaths),
        revived=dead_findings(old, {token: deaths[token] for token in revived}),
        bridges=[
            token_finding(new, token, "bridge", "bridge", _slot_of(old, token))
            for token in sorted(bridges)
        ],
        left=dead_findings(old, left),
        mended=[],
        changed_texts=[sample(new.display(t), (old, a), (new, b)) for t, a, b in encodings],
        texts=[text_change(n, x, original.encode(x), after.encode(x)) for n, x in texts.items()],
        placeholders=[
            token_finding(new, token, "placeholder", "placeholder", "in a hole that no bridge took")
            for token in revival.placeholders
        ],
        appended=len(revival.ids.appended),
        warnings=[unseen] * bool(revived),
    )


def _slot_of(old: Vocabulary, bridge: int) -> str:
    if bridge >= len(old):
        return "appended"
    return "in a hole" if old.spellings[bridge] is None else f'in place of "{old.display(bridge)}"'
