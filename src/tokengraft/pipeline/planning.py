"""`plan`: the slots that a recipe would free, and what that costs, without training."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from tokengraft.compression import text_change
from tokengraft.corpus.counting import Resources
from tokengraft.corpus.mixture import CorpusReader
from tokengraft.engine import Engine
from tokengraft.errors import InputError
from tokengraft.formats.tokenizer_json import write_tokenizer
from tokengraft.pipeline.evaluation import gain_cap_warnings, read_held_out
from tokengraft.pipeline.preparation import open_host, prepare, slots_wanted
from tokengraft.pipeline.weights import untrained_for
from tokengraft.progress import Progress
from tokengraft.recipe import RecipeInput, load_recipe
from tokengraft.results import PlanReport, ScriptOffer, TextChange
from tokengraft.scripts import main_script
from tokengraft.validate.probe import PROBE
from tokengraft.vocabulary import Vocabulary

_SAMPLES = 4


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
    host = open_host(checked, reader)
    prepared = prepare(checked, host, reader, untrained_for(checked, host))
    vocabulary, order, warnings = host.vocabulary, prepared.offer.order, reader.inputs.warnings
    try:
        wanted = slots_wanted(checked, prepared.offer)
    except InputError as error:  # the table is what the user needs to mend this
        wanted = checked.tokens or sum(donor.tokens or 0 for donor in checked.donors) or len(order)
        warnings.append(f"`adapt` will refuse this recipe. {error}")
    for donor in checked.donors:
        warnings += gain_cap_warnings(donor, prepared, reader)

    script_of_victim = {token: main_script(vocabulary.scripts[token]) for token in order[:wanted]}
    costs: dict[str, dict[str, float]] = {}
    with reader.progress.stage("measure", len(held_out)) as advance:
        pruned = Engine(write_tokenizer(_blanked(vocabulary, order[:wanted])), "the pruned host")

        def measure(name: str, lines: list[str]) -> TextChange:
            before = host.engine.encode(lines)
            change = text_change(name, lines, before, pruned.encode(lines))
            uses = Counter(filter(None, map(script_of_victim.get, chain.from_iterable(before))))
            for script, count in uses.items():  # a text's cost, shared out by uses
                cost = round(change.change_percent * count / uses.total(), 2)
                costs.setdefault(script, {})[name] = cost
            advance(1)
            return change

        texts = [measure(text.name, text.lines) for text in held_out]
        probe = [measure(name, lines) for name, lines in PROBE.items()]
    return PlanReport(
        host=host.name,
        size=len(vocabulary.all_ids),
        slots_on_offer=len(order),
        slots_wanted=wanted,
        scripts=_offers(vocabulary, order, script_of_victim, costs),
        texts=texts,
        probe=probe,
        warnings=warnings,
    )


def _blanked(vocabulary: Vocabulary, victims: Sequence[int]) -> Vocabulary:
    """The pruned host with unreachable stand-ins in the freed ids, so that no other id moves."""
    fillers = [b"\0unused\0%d" % victim for victim in victims]
    lowest = [float(vocabulary.scores.min())] * len(victims)
    return vocabulary.without(victims).extended(fillers, scores=lowest).settled_into(vocabulary)[0]


def _offers(
    vocabulary: Vocabulary,
    order: Sequence[int],
    taken: Mapping[int, str],
    costs: Mapping[str, dict[str, float]],
) -> list[ScriptOffer]:
    sizes = Counter(map(main_script, vocabulary.scripts))
    by_script: dict[str, list[int]] = {}
    for token in order:
        by_script.setdefault(main_script(vocabulary.scripts[token]), []).append(token)
    offers = []
    for script, tokens in sorted(by_script.items(), key=lambda item: -len(item[1])):
        going = [token for token in tokens if token in taken]
        # From the dearest that goes to the cheapest.
        spread = (going or tokens)[:: -max(len(going or tokens) // _SAMPLES, 1)][:_SAMPLES]
        samples = [vocabulary.display(token) for token in spread]
        offers.append(
            ScriptOffer(
                script, sizes[script], len(tokens), len(going), samples, costs.get(script, {})
            )
        )
    return offers
