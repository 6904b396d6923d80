"""What `count` returns."""

from dataclasses import dataclass
from pathlib import Path

from tokengraft.results.base import Report


@dataclass(frozen=True, kw_only=True)
class CountReport(Report):
    output: Path
    words: int
    distinct: int
    skipped: int
    cached: bool
    seconds: dict[str, float]
