"""The geometry of the pages' charts. The template draws them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tokengraft.results import CostCurve, Curve

Bar = tuple[str, Sequence[float], str]  # a name, one value per bar, and a label
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 500, 12, 200  # of a curve's plot, in a box of 520 by 240


def bar_chart(
    title: str, rows: Sequence[Bar], legend: Sequence[str] = (), note: str = ""
) -> dict[str, Any] | None:
    """Bars from a common zero, placed in percent of the width."""
    values = [value for _, row, _ in rows for value in row]
    if not values:
        return None
    low, high = min(0, *values), max(0, *values)
    scale, signed = 100 / ((high - low) or 1), any(label[0] in "+-" for *_, label in rows)

    def bar(value: float, series: int) -> dict[str, Any]:
        kind = (
            ("gain" if value < 0 else "cost") if signed else legend[series] if legend else "after"
        )
        return {
            "left": round((min(value, 0) - low) * scale, 2),
            "width": round(abs(value) * scale, 2),
            "kind": kind,
        }

    drawn = [(name, [bar(v, i) for i, v in enumerate(row)], label) for name, row, label in rows]
    return {"title": title, "bars": drawn, "legend": legend, "note": note}


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that enclose a range."""
    rough = (high - low) / 5 or 1
    power = 10 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    first = math.floor(low / step)
    return [n * step for n in range(first, max(math.ceil(high / step), first + 1) + 1)]


def line_chart(
    title: str, across_label: str, counts: Sequence[int], lines: Mapping[str, Sequence[float]]
) -> dict[str, Any]:
    """Values against counts of tokens. The name of a line is its class in the style sheet."""
    values = [value for line in lines.values() for value in line]
    across, up = _ticks(0, max(counts[-1], 5)), _ticks(min(values), max(values))

    def x(value: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * value / across[-1], 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - up[0]) / (up[-1] - up[0]), 1)

    return {
        "title": title,
        "across_label": across_label,
        "lines": {
            name: [
                (x(n), y(v), f"{n:,} tokens: {v:.3f}") for n, v in zip(counts, line, strict=True)
            ]
            for name, line in lines.items()
        },
        "across": [(x(value), f"{value:,.0f}") for value in across],
        "up": [(y(value), f"{value:g}") for value in up],
        "plot": (_LEFT, _RIGHT, _BOTTOM),
    }


def curve_chart(curve: Curve) -> dict[str, Any]:
    title = f"Tokens per {'character' if curve.per_character else 'word'} against new tokens"
    line = {"after": curve.per_character or curve.per_word}
    label = "new tokens, with all pruning done"
    return line_chart(f"{title}: {curve.name}", label, curve.new_tokens, line)


def cost_chart(curve: CostCurve | None) -> dict[str, Any] | None:
    if not curve:
        return None
    lines = {"worst": curve.worst, "mean": curve.mean}
    return line_chart(f"Cost in percent: {curve.basis}", "tokens pruned", curve.pruned, lines)
