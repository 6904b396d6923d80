"""The answer of `compare --models` for causal models: how much faster, and how different."""

from collections.abc import Callable, Iterator, Sequence

from tokengraft.reports.tables import Table
from tokengraft.results import Comparison, ModelScore, Writing
from tokengraft.results.inspection import BUILT_IN_PROMPTS

_NOTABLE_PERCENT = 2


def writing_sentences(report: Comparison, shown: Callable[[str], str] = str) -> Iterator[str]:
    """One for each causal model after the first. `shown` shortens a model's name."""
    if not report.models:
        return
    first, *others = _by_model(report)
    for scores in others:
        name = shown(scores[0].model)
        own = Writing.total(_headline(scores))
        if own.speed_up is None:
            yield f"{name} writes nothing: it ends each of its {own.replies:,} replies at once."
            continue
        ways = {"in chat": scores[0].chat, "on plain text": _plain(scores)}
        (way, speed), *rest = ((way, _speed(each)) for way, each in ways.items() if _speeds(each))
        also = "".join(f", and {other} times {way}" for way, other in rest)
        if rest:
            also += _more_faults(Writing.total(_plain(scores)), Writing.total(_plain(first)))
        noun = "replies" if scores[0].chat else "continuations"
        yield (
            f"Counted in tokens, {name} writes {speed} times as fast as {shown(first[0].model)} "
            f"{way}{also}; {_difference(own, Writing.total(_headline(first)), noun)}."
        )


def writing_advice(report: Comparison) -> Iterator[str]:
    asked = {each.text for score in report.models for each in score.chat}
    changes = [text.change_percent for texts in report.texts for text in texts]
    if asked == {BUILT_IN_PROMPTS} and min(changes) < -_NOTABLE_PERCENT:
        yield (
            "The built-in prompts are mostly English. For the speed of a chat in your language, "
            "pass `--prompts FILE`."
        )


def writing_tables(report: Comparison) -> list[Table]:
    chats = [(s[0].model, each) for s in _by_model(report) for each in s[0].chat]
    return [
        _table("Greedy replies in chat", chats),
        _table("Greedy continuations", [(m.model, m.plain) for m in report.models if m.plain]),
        _table("Sampled continuations", [(m.model, m.sampled) for m in report.models if m.sampled]),
    ]


def _by_model(report: Comparison) -> list[list[ModelScore]]:
    """By place, since a model may be named twice."""
    texts = max(len(report.models) // len(report.tokenizers), 1)
    return [report.models[at : at + texts] for at in range(0, len(report.models), texts)]


def _plain(scores: Sequence[ModelScore]) -> list[Writing]:
    return [score.plain for score in scores if score.plain]


def _headline(scores: Sequence[ModelScore]) -> list[Writing]:
    return scores[0].chat or _plain(scores)


def _speeds(parts: Sequence[Writing]) -> list[tuple[float, str]]:
    return [(part.speed_up, part.text) for part in parts if part.speed_up is not None]


def _speed(parts: Sequence[Writing]) -> str:
    low, slowest = min(_speeds(parts))
    high, fastest = max(_speeds(parts))
    if f"{low:.2f}" == f"{high:.2f}":
        return f"{high:.2f}"
    return f"{low:.2f} ({slowest}) to {high:.2f} ({fastest})"


def _more_faults(own: Writing, first: Writing) -> str:
    """Of plain text beside a chat. Loops raise its speed, which must not stand without them."""
    counts = {"loop": (own.looping, first.looping), "break a character": (own.broken, first.broken)}
    grown = [
        f"{ours:,} of {own.replies:,} continuations {fault} ({theirs:,} of the first model's)"
        for fault, (ours, theirs) in counts.items()
        if ours > theirs
    ]
    return f", where {' and '.join(grown)}" if grown else ""


def _difference(own: Writing, first: Writing, noun: str) -> str:
    if own.same == own.replies:
        return f"its {noun} are all the same"
    clauses = [f"it differs in {own.replies - own.same:,} of {own.replies:,} {noun}"]
    if own.first_bits_per_byte is not None and first.first_bits_per_byte is not None:
        clauses.append(
            f"the first model's loss on them all is {own.first_bits_per_byte:.2f} bits per byte "
            f"({first.first_bits_per_byte:.2f} on its own)"
        )
    if own.looping or own.broken:
        clauses.append(
            f"it loops in {own.looping:,} and breaks a character in {own.broken:,} (the first "
            f"model in {first.looping:,} and {first.broken:,})"
        )
    else:
        clauses.append("none of those loops or breaks a character")
    return f"{', '.join(clauses[:-1])}, and {clauses[-1]}"


def _table(title: str, parts: Sequence[tuple[str, Writing]]) -> Table:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    rows = [
        (
            model,
            each.text,
            shown(each.speed_up, ".2f"),
            shown(each.spelled_out, "z.0%"),
            shown(each.first_bits_per_byte, ".3f"),
            *(f"{count:,}" for count in (each.replies, each.looping, each.broken)),
        )
        for model, each in parts
    ]
    figures = ("speed-up", "spelled out", "first's bits per byte", "count", "loop", "broken")
    return Table(title, ("model", "text", *figures), rows, (0, 1))
