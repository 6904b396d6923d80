"""Checking a written tokenizer's promises and limits, and measuring it on the way."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tokengraft.compression import budget_curve, sample, sample_line, text_change
from tokengraft.engine import Engine
from tokengraft.errors import CheckError
from tokengraft.pipeline.evaluation import HeldOut, broken_limits
from tokengraft.pipeline.preparation import Preparation
from tokengraft.results import Curve, Sample, TextChange
from tokengraft.validate.probe import PROBE
from tokengraft.validate.promises import Proof, Surgery

_WORTH_SHOWING = 1.0  # percent
_MOST_CURVES = 5


@dataclass
class Measured:
    texts: list[TextChange] = field(default_factory=list)
    probe: list[TextChange] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)  # from the best gain to the worst cost
    tokens_checked: int = 0
    texts_checked: int = 0


def prove(
    surgery: Surgery,
    written: Engine,
    prepared: Preparation,
    grafted_by_donor: Sequence[Sequence[int]],
    held_out: Sequence[HeldOut],
) -> Measured:
    host = prepared.host
    proof = Proof(surgery, host.engine, written)
    proof.check_tokenizer()
    proof.check_untouched("the chat template's text", prepared.template.sample, surgery.grafted)
    for guard, grafted in zip(prepared.guards, grafted_by_donor, strict=True):
        proof.check_untouched("guarded text", guard.sample, grafted)

    def measure(name: str, lines: list[str]) -> TextChange:
        before, after = host.engine.encode(lines), written.encode(lines)
        proof.check_texts(lines, before, after)
        return text_change(name, lines, before, after)

    measured = Measured()
    measured.probe = [measure(name, lines) for name, lines in PROBE.items()]
    measured.texts = [measure(text.name, text.lines) for text in held_out]
    if proof.failures:
        raise CheckError(
            "The result breaks a promise, so nothing was written. This is a fault of tokengraft "
            "on this host; please report it with the recipe.\n  " + "\n  ".join(proof.failures)
        )
    pairs = sorted(zip(held_out, measured.texts, strict=True), key=lambda p: p[1].change_percent)
    if broken := [limit for text, change in pairs for limit in broken_limits(text, change)]:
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
    for text in main[: min(len(gaining), _MOST_CURVES)]:
        encodings = written.encode(text.lines)
        measured.curves.append(
            budget_curve(text.name, text.lines, encodings, surgery.graph, surgery.grafted)
        )
    for text in gaining[:3] + losing[-2:]:
        line = [sample_line(text.lines)]
        sides = ((host.vocabulary, host.engine), (surgery.adapted, written))
        measured.samples.append(sample(text.name, *((v, e.encode(line)[0]) for v, e in sides)))
    measured.tokens_checked, measured.texts_checked = proof.tokens_checked, proof.texts_checked
    return measured
