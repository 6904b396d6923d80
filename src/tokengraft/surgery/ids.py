"""Giving the new tokens their ids."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count

import numpy as np

from tokengraft.errors import InputError
from tokengraft.unicode.display import visible
from tokengraft.vocab import IdPlan, Vocabulary


def assign_ids(
    host: Vocabulary, grown: Vocabulary, pruned: Sequence[int]
) -> tuple[Vocabulary, IdPlan]:
    """`grown` is the host without `pruned`, and with the new tokens behind its last id.

    A spelling that the host had takes its old id again. The others take the freed ids, those of
    placeholders first, and then follow the host's. Where freed ids are left over, the ids close up
    in their old order.
    """
    size, newcomers = len(host), grown.tokens[len(host) :]
    returning = {host.ids[token] for token in newcomers if token in host.ids}
    freed = sorted(sorted(set(pruned) - returning), key=lambda token: token not in host.special_ids)
    vacant = chain(freed, count(size))
    places = [host.ids[token] if token in host.ids else next(vacant) for token in newcomers]

    in_use = np.ones(max(size, max(places, default=0) + 1), dtype=bool)
    in_use[freed] = False
    in_use[places] = True
    final = np.cumsum(in_use) - 1
    of_host, of_grown = final[:size].copy(), np.concatenate([final[:size], final[places]])
    of_host[freed] = of_grown[list(pruned)] = -1
    plan = IdPlan(int(in_use.sum()), of_host, frozenset(pruned), final[places].tolist())
    within_model = plan.size == size and all(host.tokens[token] is not None for token in pruned)
    if within_model and grown.added_tokens == host.added_tokens:
        return grown.renumbered(of_grown, size), plan
    if not within_model:
        # The engine numbers added tokens from the model's end, unless the model lists them too.
        _check_listing(grown)
        listed = [token is not None for token in grown.tokens]
        scores = np.where(listed, grown.scores, host.scores.min())
        grown = replace(grown, tokens=grown.spellings, scores=scores)
    settled = grown.renumbered(of_grown, plan.size)
    pipeline = settled.pipeline.renumbered(settled.all_ids)
    added, options = sorted(pipeline.added_tokens, key=lambda a: a["id"]), dict(pipeline.options)
    if options.get("unk_id") is not None:
        options["unk_id"] = int(of_host[options["unk_id"]])
    return replace(
        settled, pipeline=pipeline.with_settings(added_tokens=added, model=options)
    ), plan


def _check_listing(vocabulary: Vocabulary) -> None:
    """Inside a word, a `single_word` token's text goes to the model, which must not know it."""
    if vocabulary.is_plain_bpe and not vocabulary.looks_up_words:
        return  # no merge builds it
    for added in vocabulary.added_tokens:
        text = added["content"]
        unlisted = added.get("single_word") and text not in vocabulary.ids
        if unlisted and any(text in piece for piece in vocabulary.pipeline.spellings(text)):
            raise InputError(
                f"The host's added token '{visible(text)}' matches only as a whole word. To keep "
                "its id beside a new size or a spent placeholder, the model would have to list "
                "it, and would then use it inside words too. Remove `size`, `reserved` and "
                "`special_tokens`, or its single_word in the host."
            )
