"""A healing run's budget, how far it has come, and that state on disk."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tokengraft.errors import InputError
from tokengraft.files import check_version, staged_file

if TYPE_CHECKING:
    from tokengraft.model.healing.healer import Healer

STATE_VERSION = 1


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
    first_losses: list[float] = field(default_factory=list)
    last_losses: list[float] = field(default_factory=list)


def state_path(output: Path) -> Path:
    return output.resolve().with_name(f".{output.resolve().name}.heal.safetensors")


@dataclass(frozen=True)
class SavedState:
    path: Path
    identity: str

    def save(self, healer: "Healer", run: Run) -> None:
        from safetensors.torch import save_file

        record = {"format_version": STATE_VERSION, "identity": self.identity, "run": asdict(run)}
        with staged_file(self.path) as staged:
            save_file(healer.state(), staged, {"tokengraft": json.dumps(record)})

    def load(self, healer: "Healer") -> Run:
        """Where an earlier run of the same job stopped, or the start."""
        from safetensors import SafetensorError, safe_open
        from safetensors.torch import load_file

        try:
            with safe_open(self.path, "pt") as file:
                record = json.loads(file.metadata()["tokengraft"])
        except (OSError, SafetensorError, KeyError, TypeError, ValueError):
            return Run()
        check_version(record, self.path, STATE_VERSION)
        if record.get("identity") != self.identity:
            return Run()
        healer.restore(load_file(self.path))
        return Run(**record["run"])
