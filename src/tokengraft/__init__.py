"""Vocabulary surgery: swap a tokenizer's spare tokens for your language's, and prove the result."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tokengraft.errors import CheckError, InputError, TokengraftError

if TYPE_CHECKING:
    from tokengraft.pipeline.adapting import adapt
    from tokengraft.pipeline.auditing import audit
    from tokengraft.pipeline.comparing import compare
    from tokengraft.pipeline.counting import count
    from tokengraft.pipeline.embedding import embed
    from tokengraft.pipeline.explaining import explain
    from tokengraft.pipeline.exporting import export
    from tokengraft.pipeline.healing import heal
    from tokengraft.pipeline.planning import plan
    from tokengraft.pipeline.repairing import repair
    from tokengraft.pipeline.starting import init
    from tokengraft.pipeline.training import train

__version__ = "0.1.0"
__all__ = [
    "CheckError",
    "InputError",
    "TokengraftError",
    "adapt",
    "audit",
    "compare",
    "count",
    "embed",
    "explain",
    "export",
    "heal",
    "init",
    "plan",
    "repair",
    "train",
]
# Each command is imported on first use, so that `import tokengraft` and --help cost nothing.
_MODULES = {
    "adapt": "adapting",
    "audit": "auditing",
    "compare": "comparing",
    "count": "counting",
    "embed": "embedding",
    "explain": "explaining",
    "export": "exporting",
    "heal": "healing",
    "init": "starting",
    "plan": "planning",
    "repair": "repairing",
    "train": "training",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'tokengraft' has no attribute '{name}'")
        return getattr(import_module(f"tokengraft.pipeline.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
