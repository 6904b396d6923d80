"""The operation: a surveyed host and the donors' counts in; vocabulary, ids and findings out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from tokengraft.donor import ReadyMadeDonor
from tokengraft.progress import Progress
from tokengraft.rechain import Candidate, Graft, Outcome, Role
from tokengraft.results import DonorReport
from tokengraft.surgery.budget import check_filled, slots_wanted
from tokengraft.surgery.donors import Giver, Supply, make_claim, make_giver
from tokengraft.surgery.outcomes import donor_report, shortfall_warnings
from tokengraft.surgery.slots import Claim, allocate
from tokengraft.surgery.survey import Survey
from tokengraft.unicode.token_rule import leading_fragment
from tokengraft.validate.promises import Lifts, Surgery

_MOST_ENTRIES = 100_000


@dataclass(frozen=True, eq=False)
class Operation:
    surgery: Surgery  # the new vocabulary and the plan of ids, as the proof takes them
    by_donor: list[list[int]]  # the ids that each donor filled
    origins: dict[int, dict[str, str]]  # each of those ids' donor and role
    donors: list[DonorReport]
    entries: list[dict[str, Outcome]]  # for each donor, what became of the first of its `words`
    warnings: list[str]


def operate(surveyed: Survey, supplies: Sequence[Supply], progress: Progress) -> Operation:
    host, recipe, offer = surveyed.host.vocabulary, surveyed.recipe, surveyed.offer
    wanted, specials = slots_wanted(recipe, offer), recipe.special_tokens
    givers, claims, warnings = make_claims(surveyed, supplies, progress)
    allocation = allocate(host, offer, wanted, claims)
    adapted, ids = allocation.vocabulary, allocation.ids
    check_filled(recipe, offer, len(ids.grafted))
    (_, *grafts), (special_ids, *by_donor) = allocation.grafts, allocation.by_claim
    donors = list(map(donor_report, recipe.donors, grafts))
    warnings += shortfall_warnings(recipe, donors, wanted - len(specials)) if donors else []
    spent = sorted(ids.pruned & set(surveyed.placeholders))
    if reused := len(spent) + len(ids.appended) if ids.size >= len(host) else len(specials):
        warnings.append(
            f"{reused:,} new tokens have the ids of placeholders or of no token before, so their "
            "rows in the model may be untrained or missing. `tokengraft embed` gives them a start."
        )
    origins = {token: {"role": Role.SPECIAL.value} for token in special_ids} | {
        token: {"donor": donor.name, "role": entry.role.value}
        for donor, graft, tokens in zip(donors, grafts, by_donor, strict=True)
        for token, entry in zip(tokens, graft.entries, strict=True)
    }
    shared_leads = [
        lead
        for giver, graft in zip(givers, grafts, strict=True)
        for entry in graft.entries
        if len(entry.text) < 4 and (lead := leading_fragment(entry.text))
        if not giver.rule.owns(entry.text)
    ]

    def examples(token: int) -> list[str]:
        return [text for giver in givers for text in giver.examples(adapted.texts[token] or b"")]

    entries = [
        {word: graft.outcomes[text] for word, text in islice(giver.entries.items(), _MOST_ENTRIES)}
        if isinstance(giver, ReadyMadeDonor)
        else {}
        for giver, graft in zip(givers, grafts, strict=True)
    ]
    merges = sum(graft.appended_merges for graft in grafts)
    lifts = Lifts(recipe.size or len(host), frozenset(spent), specials, surveyed.host.widened)
    surgery = Surgery(
        host, adapted, ids, merges, recipe.donor_scripts, lifts, shared_leads, examples
    )
    return Operation(surgery, by_donor, origins, donors, entries, warnings)


def make_claims(
    surveyed: Survey, supplies: Sequence[Supply], progress: Progress
) -> tuple[list[Giver], list[Claim], list[str]]:
    """The donors; the claims of the special tokens and then of each donor; and warnings."""
    host, recipe = surveyed.host.vocabulary, surveyed.recipe
    specials = recipe.special_tokens
    entries = [Candidate(spelling.encode(), role=Role.SPECIAL) for spelling in specials]
    claims = [
        Claim(
            lambda v, _: Graft(v.with_special(specials) if specials else v, entries), len(entries)
        )
    ]
    givers, warnings = [], []
    for number, (donor, supply) in enumerate(zip(recipe.donors, supplies, strict=True)):
        giver, said = make_giver(f"donors[{number}]", donor, supply, host, progress)
        guarded = [*surveyed.guards[number].pre_tokens, *surveyed.template.pre_tokens]
        givers.append(giver)
        claims.append(make_claim(donor, giver, host, guarded, progress))
        warnings += said
    return givers, claims, warnings
