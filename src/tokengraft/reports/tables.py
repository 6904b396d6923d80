"""Results as plain tables, which the terminal, the pages, the card and CSV all draw."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokengraft.results import (
    AuditReport,
    Comparison,
    DonorReport,
    Finding,
    PlanReport,
    ScriptChange,
    TextChange,
)


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: tuple[int, ...] = (0,)  # the others are figures


def percent(change: float) -> str:
    return f"{change:+.1f}%" if change else "0"


def _share(share: float) -> str:
    return "0" if not share else "<1%" if share < 0.005 else f"{share:.0%}"


def quoted(texts: Sequence[str]) -> str:
    return " ".join(f'"{text}"' for text in texts)


def script_table(scripts: Sequence[ScriptChange]) -> Table:
    rows = [
        (s.script, f"{s.before:,}", f"{s.removed:,}", f"{s.added:,}", f"{s.after:,}")
        for s in scripts
        if s.removed or s.added
    ]
    return Table("Tokens per script", ("script", "before", "removed", "added", "after"), rows)


def text_table(title: str, texts: Sequence[TextChange]) -> Table:
    """Gains first and costs last."""
    rows = [
        (
            t.name,
            f"{t.per_word_before:.3f} → {t.per_word_after:.3f}",
            f"{t.per_character_before:.3f} → {t.per_character_after:.3f}",
            percent(t.change_percent),
            _share(t.share_of_lines_changed),
        )
        for t in sorted(texts, key=lambda text: text.change_percent)
    ]
    return Table(
        title, ("text", "tokens per word", "per character", "change", "lines changed"), rows
    )


def donor_tables(donors: Sequence[DonorReport]) -> list[Table]:
    slots = [
        (d.name, f"{d.slots:,}", ", ".join(f"{n:,} {role}s" for role, n in d.roles.items()))
        for d in donors
    ]
    offered = [
        (donor.name, outcome, f"{count:,}", quoted(donor.examples[outcome][:3]))
        for donor in donors
        if donor.outcomes.keys() - {"grafted"}
        for outcome, count in donor.outcomes.items()
    ]
    return [
        Table("Donors", ("donor", "slots", "filled with"), slots, (0, 2)),
        Table(
            "What the donors offered", ("donor", "outcome", "tokens", "such as"), offered, (0, 1, 3)
        ),
    ]


def offer_table(report: PlanReport) -> Table:
    rows = []
    for offer in report.scripts:
        name, cost = max(offer.cost_percent.items(), key=lambda item: item[1], default=("", 0.0))
        counts = (f"{count:,}" for count in (offer.tokens, offer.on_offer, offer.taken))
        rows.append(
            (
                offer.script,
                *counts,
                f"{name} {percent(cost)}" if cost else "",
                quoted(offer.samples),
            )
        )
    columns = ("script", "tokens", "on offer", "taken", "costs most", "such as")
    return Table("Slots on offer", columns, rows, (0, 4, 5))


def finding_table(title: str, findings: Sequence[Finding]) -> Table:
    rows = [
        (
            "" if f.id is None else str(f.id),
            "" if f.text is None else f'"{f.text}"',
            f.reason,
            f.evidence,
        )
        for f in findings
    ]
    return Table(title, ("id", "token", "reason", "evidence"), rows, (1, 2, 3))


def audit_tables(report: AuditReport) -> list[Table]:
    counts = {**report.statuses, "(composed of no two others)": len(report.uncomposable)}
    if report.unused is not None:
        counts["(never used by the corpus)"] = len(report.unused)
    coverage = [
        (c.name, f"{c.entries:,}", f"{c.share:.1%}", quoted(c.missing[:5])) for c in report.coverage
    ]
    fits = [
        (
            t.name,
            f"{t.tokens:,}",
            f"{t.fewest_tokens:,}",
            percent(t.excess_percent),
            f"{t.unknown_tokens:,}",
            f"{t.lossy_lines:,}",
        )
        for t in report.texts
    ]
    return [
        Table("Tokens", ("status", "tokens"), [(name, f"{n:,}") for name, n in counts.items()]),
        Table("Word lists", ("list", "entries", "one token", "not, such as"), coverage, (0, 3)),
        Table(
            "Texts",
            ("text", "tokens", "fewest possible", "excess", "unknowns", "lossy lines"),
            fits,
        ),
    ]


def make_up_table(report: AuditReport, most: int) -> Table:
    def spark(counts: Sequence[int]) -> str:
        return "".join(" ▁▂▃▄▅▆▇█"[-(-8 * count // max(counts))] for count in counts)

    rows = [
        (s.script, f"{s.tokens:,}", f"{s.share:.1%}", f"{s.median_id:,}", f"|{spark(s.by_tenth)}|")
        for s in report.scripts[:most]
    ]
    return Table(
        "Make-up", ("script", "tokens", "share", "median id", "first to last id"), rows, (0, 4)
    )


def comparison_tables(report: Comparison) -> list[Table]:
    first, *others = report.tokenizers
    lineage = [
        (
            each.tokenizer,
            *(f"{count:,}" for count in (each.size, each.shared_tokens, each.shared_ids)),
            "" if each.merge_order_agreement is None else f"{each.merge_order_agreement:.1%}",
        )
        for each in report.lineage
    ]
    models = [
        (
            m.model,
            m.text,
            f"{m.bits_per_byte:.3f}",
            f"{m.tokens:,}",
            f"{m.characters_per_second:.0f}",
        )
        for m in report.models
    ]
    return [
        *(
            text_table(f"{first} → {name}", texts)
            for name, texts in zip(others, report.texts, strict=True)
        ),
        Table(
            f"Lineage, against {first}",
            ("tokenizer", "size", "shared tokens", "same id", "same merge order"),
            lineage,
        ),
        Table(
            "Models",
            ("model", "text", "bits per byte", "tokens", "characters a second"),
            models,
            (0, 1),
        ),
    ]
