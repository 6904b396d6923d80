"""Checking the promises and limits on a result as it is written, and reporting on it."""

from collections.abc import Sequence

from tokengraft.errors import CheckError
from tokengraft.measure.compression import sample, sample_line, script_changes, text_change
from tokengraft.measure.curves import budget_curve, measured_cost_curve
from tokengraft.measure.limits import broken_limits
from tokengraft.measure.probe import PROBE
from tokengraft.recipe.schema import HeldOut
from tokengraft.results import AdaptReport, TextChange
from tokengraft.surgery.costs import estimated_cost_curve, estimated_costs
from tokengraft.surgery.operation import Operation
from tokengraft.surgery.outcomes import with_entries
from tokengraft.surgery.survey import Survey
from tokengraft.unicode.scripts import scripts_sharing
from tokengraft.validate.promises import Proof
from tokengraft.vocab import Engine

_WORTH_SHOWING = 1.0  # percent
_MOST_CURVES = 5


def prove(
    surveyed: Survey, operation: Operation, written: Engine, held_out: Sequence[HeldOut]
) -> AdaptReport:
    host, surgery = surveyed.host, operation.surgery
    adapted, ids = surgery.adapted, surgery.ids
    proof = Proof(surgery, host.engine, written)
    proof.check_tokenizer()
    proof.check_untouched("the chat template's text", surveyed.template.sample, ids.grafted)
    for guard, grafted in zip(surveyed.guards, operation.by_donor, strict=True):
        proof.check_untouched("guarded text", guard.sample, grafted)

    def measure(name: str, lines: list[str]) -> TextChange:
        before, after = host.engine.encode(lines), written.encode(lines)
        proof.check_texts(lines, before, after)
        return text_change(name, lines, ids.translated(before), after)

    probe = [measure(name, lines) for name, lines in PROBE.items()]
    texts = [measure(text.name, text.lines) for text in held_out]
    if proof.failures:
        raise CheckError(
            "The result breaks a promise, so nothing was written. This is a fault of tokengraft "
            "on this host; please report it with the recipe.\n  " + "\n  ".join(proof.failures)
        )
    pairs = sorted(zip(held_out, texts, strict=True), key=lambda p: p[1].change_percent)
    if broken := [limit for text, change in pairs for limit in broken_limits(text.source, change)]:
        raise CheckError(
            "The result is outside the recipe's limits, so nothing was written. Change the "
            "budget, `prune` or the limit.\n  " + "\n  ".join(broken)
        )

    gaining = [text for text, change in pairs if change.change_percent < -_WORTH_SHOWING]
    losing = [text for text, change in pairs if change.change_percent > _WORTH_SHOWING]
    # A related language's small gain says little about the budget.
    main = [
        text for text, change in pairs if change.change_percent <= pairs[0][1].change_percent / 3
    ]
    curves = [
        budget_curve(text.name, text.lines, written.encode(text.lines), adapted, ids.grafted)
        for text in main[: min(len(gaining), _MOST_CURVES)]
    ]
    sides = ((host.vocabulary, host.engine), (adapted, written))
    samples = [  # from the best gain to the worst cost
        sample(text.name, *((v, e.encode([sample_line(text.lines)])[0]) for v, e in sides))
        for text in gaining[:3] + losing[-2:]
    ]
    costs = estimated_cost_curve(surveyed, len(ids.grafted))
    lines = {**PROBE, **{text.name: text.lines for text in held_out}}
    if not costs and (dearer := [change for change in texts + probe if change.change_percent > 0]):
        paid = [(host.engine.encode(lines[c.name][:300]), c.change_percent) for c in dearer]
        costs = measured_cost_curve(host.vocabulary, surveyed.offer.victims(len(ids.grafted)), paid)
    listed = [
        with_entries(donor, entries, host.engine, written)
        for donor, entries in zip(operation.donors, operation.entries, strict=True)
    ]
    sharing = {script for lead in surgery.shared_leads for script in scripts_sharing(lead)}
    return AdaptReport(
        host=host.name,
        output=None,
        size=len(adapted.all_ids),
        host_fingerprint=host.vocabulary.fingerprint,
        fingerprint=adapted.fingerprint,
        slots_on_offer=surveyed.offer.slots,
        slots_filled=len(ids.grafted),
        replaced=len(ids.fresh),
        scripts=script_changes(host.vocabulary, adapted, ids),
        donors=[donor for donor, _ in listed],
        widened=sorted(host.widened),
        texts=texts,
        probe=probe,
        curves=curves,
        samples=samples,
        outside_no_drift=sorted(sharing - surgery.scripts),
        tokens_checked=proof.tokens_checked,
        texts_checked=proof.texts_checked,
        seconds={},
        host_size=len(host.vocabulary.all_ids),
        placeholders=[
            host.vocabulary.spellings[t] or "" for t in sorted(surgery.lifts.placeholders)
        ],
        special_tokens={token: adapted.ids[token] for token in surgery.lifts.special_tokens},
        costs=estimated_costs(surveyed, len(ids.grafted)),
        cost_curve=costs,
        warnings=[
            *surveyed.warnings,
            *operation.warnings,
            *(w for _, said in listed for w in said),
        ],
    )
