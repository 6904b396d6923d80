"""The operation: a surveyed host and the donors' counts in; vocabulary, ids and findings out."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokengraft.progress import Progress
from tokengraft.results import DonorReport
from tokengraft.surgery.donors import Supply, make_claim, make_giver
from tokengraft.surgery.outcomes import donor_report, shortfall_warnings
from tokengraft.surgery.slots import allocate, slots_wanted
from tokengraft.surgery.survey import Survey
from tokengraft.unicode.token_rule import leading_fragment
from tokengraft.validate.promises import Surgery


@dataclass(frozen=True, eq=False)
class Operation:
    surgery: Surgery  # the new vocabulary and the plan of ids, as the proof takes them
    by_donor: list[list[int]]  # the ids that each donor filled
    origins: dict[int, dict[str, str]]  # each of those ids' donor and role
    donors: list[DonorReport]
    warnings: list[str]


def operate(surveyed: Survey, supplies: Sequence[Supply], progress: Progress) -> Operation:
    host, recipe, offer = surveyed.host.vocabulary, surveyed.recipe, surveyed.offer
    wanted, givers, claims, warnings = slots_wanted(recipe, offer), [], [], []
    for number, (donor, supply) in enumerate(zip(recipe.donors, supplies, strict=True)):
        giver, said = make_giver(f"donors[{number}]", donor, supply, host, progress)
        guarded = [*surveyed.guards[number].pre_tokens, *surveyed.template.pre_tokens]
        givers.append(giver)
        claims.append(make_claim(donor, giver, host, guarded, progress))
        warnings += said

    allocation = allocate(host, offer, wanted, claims)
    adapted, grafts, by_donor = allocation.vocabulary, allocation.grafts, allocation.by_claim
    donors = list(map(donor_report, recipe.donors, grafts))
    warnings += shortfall_warnings(recipe, donors, wanted)
    origins = {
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

    merges = sum(graft.appended_merges for graft in grafts)
    surgery = Surgery(
        host, adapted, allocation.ids, merges, recipe.donor_scripts, shared_leads, examples
    )
    return Operation(surgery, by_donor, origins, donors, warnings)
