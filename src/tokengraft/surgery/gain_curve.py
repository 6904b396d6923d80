"""Choosing a budget where the gain curve flattens.

Every new row must be trained, and every pruned token costs some other text. So the languages learn
a generous number of tokens once, and get as many as it takes to reach most of that gain.
"""

from dataclasses import replace

import numpy as np

from tokengraft.donor.learner import token_count
from tokengraft.progress import Progress
from tokengraft.results import BudgetChoice
from tokengraft.surgery.donors import JointCorpus, make_claim, prepare_donor
from tokengraft.surgery.survey import Survey

MOST_TOKENS_TRIED = 64_000
_MOST_FOR_ONE_LANGUAGE = 32_000
_SHARE_OF_OFFER = 0.6  # under least harm, the rest of an offer costs other languages too much
_ENOUGH = 0.9  # of the gain


def with_chosen_budget(
    surveyed: Survey, corpus: JointCorpus, progress: Progress
) -> tuple[Survey, BudgetChoice | None]:
    """The survey with a number of tokens for its last donor, which is that of `languages`."""
    recipe, offer = surveyed.recipe, surveyed.offer
    *others, donor = recipe.donors
    taken = len(recipe.special_tokens) + sum(other.tokens or 0 for other in others)
    must_fill, choice = offer.demanded + offer.extra - taken, None
    if offer.extra > 0 and must_fill > 0:  # a larger `size` says how many tokens are wanted
        tokens = must_fill
    else:
        ceiling = _ceiling(surveyed, offer.slots - taken)
        choice = _choose(surveyed, corpus, ceiling, progress)
        is_capped = choice.tried == ceiling < _ceiling(surveyed, len(surveyed.host.vocabulary)) / 2
        choice = replace(choice, is_short_of_slots=is_capped)
        tokens = max(choice.tokens, must_fill)
        choice = choice if tokens == choice.tokens else None
    donors = (*others, donor.model_copy(update={"tokens": tokens}))
    return replace(surveyed, recipe=recipe.model_copy(update={"donors": donors})), choice


def _ceiling(surveyed: Survey, on_offer: int) -> int:
    """A sixth of the vocabulary for one language, and a third for several."""
    recipe = surveyed.recipe
    size = min(len(surveyed.host.vocabulary), recipe.size or np.inf)
    generous = min(size / 6, _MOST_FOR_ONE_LANGUAGE) * min(len(recipe.languages), 2)
    most = min(generous, on_offer * (_SHARE_OF_OFFER if recipe.prune.least_harm else 1))
    step = _step(most)
    return max(int(most) // step * step, 1)


def _choose(
    surveyed: Survey, corpus: JointCorpus, ceiling: int, progress: Progress
) -> BudgetChoice:
    host, donor = surveyed.host.vocabulary, surveyed.recipe.donors[-1]
    by_gain = replace(corpus, is_parallel=False)  # under changing weights, gains do not add up
    learner, _ = prepare_donor("languages", donor, by_gain, host, (), progress)
    claim = make_claim(donor, learner, host, surveyed.guards[-1].pre_tokens, progress)
    saved = np.cumsum([0, *(entry.gain for entry in claim.graft(host, ceiling).entries)])
    tried = len(saved) - 1
    if not saved[-1]:  # the run itself will say why there is nothing to learn
        return BudgetChoice(ceiling, ceiling, 1.0, 0.0)
    lengths = token_count(host, corpus.pre_tokens) / corpus.counts.total - saved
    # Halving a text counts the same each time, so a huge first gain does not hide the later ones.
    halvings = np.log2(lengths[0] / np.maximum(lengths, lengths[0] / 100))
    enough = int(np.searchsorted(halvings, _ENOUGH * halvings[-1]))
    tokens = min(-(-enough // _step(enough)) * _step(enough), tried)
    more = 100 * (1 - 2 ** (halvings[tokens] - halvings[-1]))
    share = saved[tokens] / saved[-1]
    return BudgetChoice(tokens, tried, round(float(share), 3), round(float(more), 2))


def _step(count: float) -> int:
    return 1000 if count >= 5000 else 100 if count >= 500 else 1
