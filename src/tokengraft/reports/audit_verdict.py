"""An audit in a few sentences: the verdict, and then the findings by how much they matter."""

from collections import Counter

from tokengraft.reports.tables import Table
from tokengraft.results import AuditReport, Audits, DeadCost

# Faults with which text or ids come out wrong. Other faults of structure matter less.
_HARMFUL = ("refused", "corrupts-text", "missing-bytes", "id-clash", "stale-id", "stale-side-file")
_COSTS_SHOWN = 3


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def verdict(report: AuditReport, name: str) -> str:
    """One sentence."""
    if report.new == [] and (report.dead or report.structure):
        return f"{name} passes: it has no dead token or fault that the baseline lacks."
    if report.passed:
        return (
            f"{name} passes: none of its {report.size:,} tokens is dead, "
            "and its structure is sound."
        )
    problems = []
    if report.structure:
        problems.append(f"it has {_count(len(report.structure), 'fault')} of structure")
    if report.dead:
        verb = "is" if len(report.dead) == 1 else "are"
        problems.append(f"{len(report.dead):,} of its {report.size:,} tokens {verb} dead")
    sentence = f"{name} fails: {', and '.join(problems)}"
    if report.dead_costs:
        cost = report.dead_costs[0]
        sentence += f"; with them, {cost.script} would take {cost.saving_percent:.0f}% fewer tokens"
    if report.new:
        sentence += f" ({len(report.new):,} findings are new since the baseline)"
    return f"{sentence}."


def main_findings(report: AuditReport) -> list[str]:
    """Wrong text or ids first, then tokens that cost, then ids that are wasted, then defects."""
    by_reason = Counter(finding.reason for finding in report.structure)
    examples = {
        finding.reason: finding.evidence.rstrip(".") for finding in reversed(report.structure)
    }
    faults = {
        reason: f"{examples[reason][0].upper()}{examples[reason][1:]}"
        + (f" (one of {count:,} like faults)." if count > 1 else ".")
        for reason, count in by_reason.items()
    }
    findings = [faults.pop(reason) for reason in _HARMFUL if reason in faults]
    costly = list({cost.script: cost for cost in reversed(report.dead_costs)}.values())
    costly = sorted(costly, key=lambda cost: -cost.saving_percent)[:_COSTS_SHOWN]
    findings += [_cost_sentence(report, cost) for cost in costly]
    named = {cost.script for cost in costly}
    if rest := sum(share.dead for share in report.dead_by_script if share.script not in named):
        findings.append(
            f"{_count(rest, 'other dead token' if costly else 'dead token')}: "
            f"{rest / report.size:.2%} of the ids, and of the model's embedding, are never used."
        )
    findings += faults.values()
    if report.undecided:
        findings.append(f"For {_count(len(report.undecided), 'token')}, no verdict was reached.")
    if report.defects:
        kinds = ", ".join(
            reason for reason, _ in Counter(f.reason for f in report.defects).most_common()
        )
        findings.append(f"{_count(len(report.defects), 'defect')} ({kinds}), which fail no audit.")
    return findings


def _cost_sentence(report: AuditReport, cost: DeadCost) -> str:
    share = next(share for share in report.dead_by_script if share.script == cost.script)
    remedy = (
        "the pattern let them through" if cost.cause == "pre-tokenizer" else "merges built them"
    )
    return (
        f"{share.dead / share.tokens:.0%} of the {cost.script} tokens are dead ({share.dead:,} of "
        f"{share.tokens:,}). {cost.script} would take {cost.saving_percent:.0f}% fewer tokens if "
        f"{remedy}, as measured on {cost.text}."
    )


def dead_share_table(report: AuditReport, most: int = 12) -> Table:
    savings = {cost.script: cost.saving_percent for cost in reversed(report.dead_costs)}
    rows = [
        (
            share.script,
            f"{share.tokens:,}",
            f"{share.dead:,}",
            f"{share.dead / share.tokens:.1%}",
            f"{savings[share.script]:.0f}% fewer tokens" if share.script in savings else "",
        )
        for share in report.dead_by_script[:most]
    ]
    return Table(
        "Dead tokens by script", ("script", "tokens", "dead", "share", "if they worked"), rows
    )


def audits_table(audits: Audits) -> Table:
    rows = []
    for report in audits.audits:
        most, cost = report.dead_by_script[:1], report.dead_costs[:1]
        rows.append(
            (
                report.tokenizer,
                "passes" if report.passed else "fails",
                f"{report.size:,}",
                f"{len(report.dead):,}",
                f"{len(report.structure):,}",
                "".join(f"{s.script}, {s.dead:,} of {s.tokens:,}" for s in most),
                "".join(f"{c.script}, {c.saving_percent:.0f}% fewer tokens" for c in cost),
            )
        )
    columns = ("tokenizer", "verdict", "tokens", "dead", "faults", "most dead in", "if they worked")
    return Table("Audits", columns, rows, (0, 1, 5, 6))
