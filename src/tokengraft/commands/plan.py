"""`plan`: the slots that a recipe would free, and what that costs, without training."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tokengraft.commands.shared.reading import capped_gain, open_host, read_survey
from tokengraft.corpus.mixture import CorpusReader
from tokengraft.corpus.reading import read_held_out
from tokengraft.corpus.resources import Resources
from tokengraft.formats.tokenizer_json import write_tokenizer
from tokengraft.progress import Progress
from tokengraft.recipe import RecipeInput, load_recipe
from tokengraft.results import PlanReport
from tokengraft.surgery.preview import blanked, preview, slots_asked
from tokengraft.vocab import Engine


def plan(
    recipe: RecipeInput,
    *,
    overrides: Sequence[str] | Mapping[str, Any] = (),
    progress: Progress | None = None,
) -> PlanReport:
    """Show what a recipe's `prune` offers, and what pruning alone does to its evaluation text."""
    checked = load_recipe(recipe, overrides)
    reader = CorpusReader(Resources(checked.memory), progress or Progress())
    held_out = read_held_out(checked.evaluate)
    surveyed, notes = read_survey(checked, open_host(checked, reader.progress), reader)
    wanted, refusal = slots_asked(surveyed)
    with reader.progress.stage("measure", len(held_out)) as advance:
        source = write_tokenizer(blanked(surveyed.host.vocabulary, surveyed.offer.order[:wanted]))
        report = preview(surveyed, wanted, Engine(source, "the pruned host"), held_out, advance)
    caps = [w for donor in checked.donors for w in capped_gain(donor, surveyed.host, reader)]
    return replace(report, warnings=[*notes.warnings, *surveyed.warnings, *refusal, *caps])
