"""What became of each donor's tokens."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from tokengraft.errors import InputError
from tokengraft.rechain import Graft, Outcome
from tokengraft.recipe import Donor, Recipe
from tokengraft.results import DonorReport, WordEntry
from tokengraft.unicode.display import readable
from tokengraft.vocab import Engine

_EXAMPLES = 8
_ENTERED = (Outcome.GRAFTED, Outcome.BRIDGED)
_IN = (*_ENTERED, Outcome.PRESENT)
_MANY = 0.2  # of a list's entries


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


def with_entries(
    report: DonorReport, outcomes: Mapping[str, Outcome], before: Engine, after: Engine
) -> tuple[DonorReport, list[str]]:
    """The report with each entry of a word list as the engines encode it, and a warning."""
    texts = ["a", *(f"a {word}" for word in outcomes)] if outcomes else []
    old, new = ([len(ids) for ids in engine.iterate(texts)] for engine in (before, after))
    entries = []
    for row, (word, outcome) in enumerate(outcomes.items(), 1):
        tokens = new[row] - new[0]
        reason = None if tokens <= 1 else "split-in-context" if outcome in _IN else outcome.value
        entries.append(WordEntry(word, old[row] - old[0], tokens, reason))
    reasons = Counter(entry.reason for entry in entries if entry.reason)
    warnings = []
    if reasons.total() > _MANY * len(entries):
        tally = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
        warnings.append(
            f"{report.name}: {reasons.total():,} of {len(entries):,} entries are still more than "
            f"one token ({tally})."
        )
    return replace(report, entries=entries), warnings
