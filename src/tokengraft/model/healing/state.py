"""A healing run's budget, how far it has come, and that state on disk."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tokengraft.errors import InputError
from tokengraft.files import check_version, staged_file

STATE_VERSION = 2
_LOSSES_AVERAGED = 20


@dataclass(frozen=True)
class Budget:
    tokens: int | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        given = [limit for limit in (self.tokens, self.minutes) if limit is not None]
        if not given or not all(0 < limit < float("inf") for limit in given):
            raise InputError("`heal` needs a budget above 0. Set --tokens or --minutes.")

    def spent(self, run: "Run") -> float:
        by_time = run.seconds / 60 / self.minutes if self.minutes else 0.0
        return max(run.tokens / self.tokens if self.tokens else 0.0, by_time)


@dataclass
class Run:
    steps: int = 0
    tokens: int = 0
    seconds: float = 0.0
    first_losses: list[float] = field(default_factory=list)  # of the latest stage that has begun
    last_losses: list[float] = field(default_factory=list)
    stage: int = 0  # how many are over
    stage_steps: int = 0
    sense_rounds: int = 0  # that an encoder had time for
    sample_batches: int = 0  # of held-out text; the first look sets this
    held_out: list[float] = field(default_factory=list)  # at the start, and after each stage
    kept: list[str] = field(default_factory=list)  # the losses of the stages that stand

    def note(self, loss: float, tokens: int, seconds: float) -> None:
        first, last = (self.first_losses, self.last_losses) if self.stage_steps else ([], [])
        self.first_losses = [*first, loss][:_LOSSES_AVERAGED]
        self.last_losses = [*last, loss][-_LOSSES_AVERAGED:]
        self.steps, self.stage_steps = self.steps + 1, self.stage_steps + 1
        self.tokens, self.seconds = self.tokens + tokens, self.seconds + seconds


@dataclass(frozen=True)
class StateFile:
    path: Path
    identity: str
    version: int = STATE_VERSION

    def save(self, tensors: Mapping[str, Any], run: Run) -> None:
        from safetensors.torch import save_file

        record = {"format_version": self.version, "identity": self.identity, "run": asdict(run)}
        with staged_file(self.path) as staged:
            save_file(dict(tensors), staged, {"tokengraft": json.dumps(record)})

    def run(self) -> Run | None:
        """Where an earlier run of the same job stopped."""
        from safetensors import SafetensorError, safe_open

        try:
            with safe_open(self.path, "pt") as file:
                record = json.loads(file.metadata()["tokengraft"])
        except (OSError, SafetensorError, KeyError, TypeError, ValueError):
            return None
        check_version(record, self.path, STATE_VERSION)
        is_ours = (record.get("identity"), record.get("format_version")) == (
            self.identity,
            self.version,
        )
        return Run(**record["run"]) if is_ours else None

    def tensors(self) -> dict[str, Any]:
        from safetensors.torch import load_file

        return load_file(self.path)


def state_paths(output: Path) -> tuple[Path, Path]:
    """The stage under way, saved often; and the rows that the stages before it left, saved once."""
    target = output.resolve()
    return (
        target.with_name(f".{target.name}.heal.safetensors"),
        target.with_name(f".{target.name}.heal-rows.safetensors"),
    )


def drop_state(output: Path) -> None:
    for path in state_paths(output):
        path.unlink(missing_ok=True)
