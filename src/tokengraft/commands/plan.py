"""`plan`: what a recipe would free and what that costs, and what several budgets would gain."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tokengraft.commands.shared.inputs import local_paths, recipe_paths, tokenizer_paths
from tokengraft.commands.shared.loaders import check_host_reading
from tokengraft.commands.shared.reading import open_host, read_supply, read_survey, read_widening
from tokengraft.commands.shared.report_files import ReportFiles
from tokengraft.commands.shared.tasting import capped_gain, taste
from tokengraft.corpus.mixture import CorpusReader
from tokengraft.corpus.reading import read_held_out
from tokengraft.corpus.resources import Resources
from tokengraft.errors import InputError
from tokengraft.formats.tokenizer_json import write_tokenizer
from tokengraft.measure.compression import failure_warnings
from tokengraft.progress import Progress
from tokengraft.recipe import Donor, RecipeInput, load_recipe
from tokengraft.recipe.schema import HeldOut
from tokengraft.reports.pages import plan_page
from tokengraft.results import BudgetOutcome, PlanReport, Widening
from tokengraft.surgery.budget import slots_wanted
from tokengraft.surgery.budgets import budget_outcome, corpus_tokens, smaller_grafts, with_budget
from tokengraft.surgery.donors import Corpus, make_claim, make_giver
from tokengraft.surgery.preview import blanked, preview, slots_planned
from tokengraft.surgery.survey import Survey
from tokengraft.surgery.widening import widening_pays
from tokengraft.vocab import Engine, Pipeline, widened


def plan(
    recipe: RecipeInput,
    *,
    overrides: Sequence[str] | Mapping[str, Any] = (),
    budgets: Sequence[int] | str = (),
    html: str | Path | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> PlanReport:
    """Show what a recipe's `prune` offers, and what pruning alone costs each language.

    With `budgets`, the donors learn once, and each budget's gain is measured too. A donor whose
    words the host cuts apart learns with and without `widen`.
    """
    checked, sizes = load_recipe(recipe, overrides), _budgets(budgets)
    if sizes and not checked.donors:
        raise InputError("--budgets are numbers of new tokens, and the recipe has no `donors`.")
    checked = with_budget(checked, sizes[-1]) if sizes else checked
    reader = CorpusReader(Resources(checked.memory), progress or Progress())
    held_out, loaded = read_held_out(checked.evaluate), open_host(checked, reader.progress)
    inputs = recipe_paths(checked) + tokenizer_paths(loaded) + local_paths([recipe])
    outputs = ReportFiles("plan", None, html, inputs, force)
    wide = read_widening(checked, loaded, reader)
    surveyed, notes = read_survey(checked, loaded, wide, reader, estimate=True)

    host, (wanted, warnings) = surveyed.host, slots_planned(surveyed)
    with reader.progress.stage("measure", len(held_out)) as advance:
        source = write_tokenizer(blanked(host.vocabulary, surveyed.offer.victims(wanted)))
        report = preview(surveyed, wanted, Engine(source, "the pruned host"), held_out, advance)
    tastes = {donor: taste(donor, reader) for donor in checked.donors if donor.corpus}
    warnings += [w for d, counts in tastes.items() for w in capped_gain(d, counts, host, held_out)]
    pipeline = loaded.vocabulary.pipeline
    cut = [donor for donor, counts in tastes.items() if widening_pays(pipeline, donor, counts)]
    widening = list(_widening(cut, surveyed, pipeline, wanted, reader))
    warnings += check_host_reading(loaded, (line for text in held_out for line in text.lines))
    warnings += failure_warnings([*report.texts, *report.probe])
    outcomes = list(_outcomes(surveyed, sizes, held_out, reader)) if sizes else []
    report = replace(
        report,
        budgets=outcomes,
        widening=widening,
        warnings=[*notes.warnings, *surveyed.warnings, *warnings],
    )
    outputs.write(str, partial(plan_page, report))
    return report


def _budgets(given: Sequence[int] | str) -> list[int]:
    parts = given.split(",") if isinstance(given, str) else list(map(str, given))
    if not all(re.fullmatch(r" ?[1-9]\d{0,6}", part) for part in parts):
        raise InputError(f"--budgets {given}: write whole numbers above 0, as in 8000,16000.")
    return sorted(set(map(int, parts)))


def _outcomes(
    surveyed: Survey, budgets: list[int], held_out: Sequence[HeldOut], reader: CorpusReader
) -> Iterator[BudgetOutcome]:
    recipe, pipeline = surveyed.recipe, surveyed.host.vocabulary.pipeline
    if budgets[-1] + len(recipe.special_tokens) > surveyed.offer.slots:
        slots_wanted(recipe, surveyed.offer)  # which says why
    supplies = [read_supply(donor, reader, lambda: pipeline)[0] for donor in recipe.donors]
    results = smaller_grafts(surveyed, supplies, budgets, reader.progress)
    for budget, result in zip(budgets, results, strict=True):
        with reader.progress.stage("measure"):
            engine = Engine(write_tokenizer(result.vocabulary), "a trial") if held_out else None
            yield budget_outcome(surveyed, supplies, budget, result, engine, held_out)


def _widening(
    donors: Sequence[Donor], surveyed: Survey, pipeline: Pipeline, slots: int, reader: CorpusReader
) -> Iterator[Widening]:
    """Each donor alone on the unpruned host, without phrases."""
    host = surveyed.host.vocabulary
    for donor in donors:
        counts, tokens = reader.mixture(donor.corpus).counts, list[float]()
        alone = donor.model_copy(update={"phrases": 0.0})
        for stages in (pipeline, widened(pipeline, donor.scripts, phrases=False)):
            vocabulary, corpus = host.behind(stages), Corpus.cut(counts, stages)
            tokens += [] if tokens else [corpus_tokens(vocabulary, corpus)]
            giver = make_giver(donor.label, alone, corpus, vocabulary, reader.progress)[0]
            claim = make_claim(alone, giver, vocabulary, (), reader.progress)
            tokens.append(
                corpus_tokens(claim.graft(vocabulary, donor.tokens or slots).vocabulary, corpus)
            )
        yield Widening(donor.label, *(round(100 * (n / tokens[0] - 1), 2) for n in tokens[1:]))
