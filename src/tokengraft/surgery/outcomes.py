"""What became of each donor's tokens."""

from collections import Counter

from tokengraft.errors import InputError
from tokengraft.rechain import Graft, Outcome
from tokengraft.recipe import Donor, Recipe
from tokengraft.results import DonorReport
from tokengraft.unicode.display import readable

_EXAMPLES = 8
_ENTERED = (Outcome.GRAFTED, Outcome.BRIDGED)


def donor_report(donor: Donor, graft: Graft) -> DonorReport:
    by_outcome: dict[str, list[bytes]] = {}
    for text, outcome in graft.outcomes.items():
        if not donor.corpus or outcome not in (Outcome.PRESENT, Outcome.NO_ROOM):
            by_outcome.setdefault(outcome.value, []).append(text)
    return DonorReport(
        donor.label,
        len(graft.entries),
        dict(Counter(entry.role.value for entry in graft.entries)),
        {outcome: len(texts) for outcome, texts in by_outcome.items()},
        {outcome: list(map(readable, texts[:_EXAMPLES])) for outcome, texts in by_outcome.items()},
    )


def shortfall_warnings(recipe: Recipe, reports: list[DonorReport], wanted: int) -> list[str]:
    """Say which donors ran short, and refuse a run in which none had anything to give."""

    def why(report: DonorReport) -> str:
        tally = ", ".join(f"{n:,} {o}" for o, n in report.outcomes.items() if o not in _ENTERED)
        return f" (of its tokens: {tally})" if tally else ""

    filled = sum(report.slots for report in reports)
    if not filled:
        reasons = "; ".join(f"{report.name} offers nothing new{why(report)}" for report in reports)
        raise InputError(
            f"The donor {reasons}. Give it other text or words, or loosen its `guard`."
        )
    warnings = []
    for donor, report in zip(recipe.donors, reports, strict=True):
        if not report.slots:
            warnings.append(f"The donor {report.name} adds nothing new{why(report)}.")
        elif donor.tokens and report.slots < donor.tokens:
            warnings.append(
                f"The donor {report.name} has enough for only {report.slots:,} of its "
                f"{donor.tokens:,} slots{why(report)}."
            )
    if filled < wanted:
        warnings.append(
            f"The donors fill {filled:,} of {wanted:,} slots, so only {filled:,} tokens were "
            "pruned."
        )
    return warnings
