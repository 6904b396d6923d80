"""What `embed` and `heal` return."""

from dataclasses import dataclass
from pathlib import Path

from tokengraft.results.base import Report


@dataclass(frozen=True, kw_only=True)
class EmbedReport(Report):
    output: Path
    fingerprint: str
    method: str
    rows: int
    tensors: list[str]


@dataclass(frozen=True, kw_only=True)
class HealReport(Report):
    output: Path
    device: str
    rows: int
    steps: int
    tokens: int
    minutes: float
    first_loss: float
    last_loss: float
