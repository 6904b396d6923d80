"""`adapt`: run a recipe, and write the result only once it is proved."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tokengraft.commands.graft import run_recipe
from tokengraft.corpus.resources import Resources
from tokengraft.errors import InputError
from tokengraft.progress import Progress
from tokengraft.recipe import RecipeInput, load_recipe
from tokengraft.results import AdaptReport


def adapt(
    recipe: RecipeInput,
    output: str | Path | None = None,
    *,
    overrides: Sequence[str] | Mapping[str, Any] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> AdaptReport:
    """Run a recipe, given as a path or a mapping, and write the adapted tokenizer.

    Raises `InputError` for bad input, and `CheckError` when the result breaks a promise or one of
    the recipe's limits. Either way nothing is written.
    """
    checked = load_recipe(recipe, overrides)
    if not (output or checked.output):
        raise InputError("The recipe has no `output`. Add one, or pass --output DIR.")
    folder = Path(output or checked.output or "").expanduser().absolute()
    resources = Resources(checked.memory, workers, scheduler)
    return run_recipe(checked, resources, progress, folder).save(folder)
