"""The limits that a recipe sets on its held-out text."""

from tokengraft.recipe import Evaluation, Source
from tokengraft.results import TextChange


def broken_limits(source: Source, change: TextChange) -> list[str]:
    if not isinstance(source, Evaluation):
        return []
    measured = {
        "max_tokens_per_word": change.tokens_after / change.words,
        "max_change_percent": 100 * (change.tokens_after / max(change.tokens_before, 1) - 1),
        "max_lines_changed": change.lines_changed / change.lines,
    }
    return [
        f"{change.name}: {value:.4g} is above its {key} of {limit:g}"
        for key, value in measured.items()
        if (limit := getattr(source, key)) is not None and value > limit
    ]
