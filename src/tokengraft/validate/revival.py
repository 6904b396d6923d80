"""Tokens that the host holds but never produces, and that the result does produce.

They keep their spelling and their id, but the model has not met them in training. So they need
rows, as new tokens do.
"""

from collections.abc import Set

import numpy as np

from tokengraft.validate.liveness import Status, judge_tokens
from tokengraft.validate.model_proofs import model_deaths
from tokengraft.vocab import Engine, Unigram, Vocabulary


def revived_ids(
    host: Vocabulary,
    before: Engine,
    adapted: Vocabulary,
    after: Engine,
    recut_scripts: Set[str] | None = None,
) -> list[int]:
    """The result's ids. With `recut_scripts`, only text of those scripts is cut in a new way."""
    new_id_of = {}
    for token in _suspects(host, adapted, recut_scripts):
        if (new_id := adapted.ids.get(host.tokens[token] or "")) is not None:
            new_id_of[token] = new_id
    if not new_id_of:
        return []
    was = judge_tokens(host, before, new_id_of, thorough=False)
    unseen = was.having(Status.DEAD, Status.UNDECIDED)
    now = judge_tokens(adapted, after, [new_id_of[token] for token in unseen], thorough=False)
    revived = []
    for token in unseen:
        new_id = new_id_of[token]
        if new_id in now.witnesses or (token in was.deaths and new_id not in now.deaths):
            revived.append(new_id)
    return sorted(revived)


def _suspects(host: Vocabulary, adapted: Vocabulary, recut_scripts: Set[str] | None) -> list[int]:
    """The host's tokens that surgery could have revived. Judging all of them would take seconds."""
    suspects = set()
    for token in host.unbuilt():
        new_id = adapted.ids.get(host.tokens[token] or "")
        if new_id is not None and adapted.graph.built[new_id]:
            suspects.add(token)
    if isinstance(host, Unigram):  # pruning can take the pieces that outscored a token
        suspects.update(model_deaths(host, np.flatnonzero(host.graph.built).tolist()))
    if adapted.pipeline.splitters != host.pipeline.splitters:
        for token, (text, scripts) in enumerate(zip(host.texts, host.scripts, strict=True)):
            if (
                recut_scripts is None
                or scripts & recut_scripts
                or (text and not scripts and not text.isascii())
            ):
                suspects.add(token)
    return sorted(token for token in suspects - host.reserved if host.texts[token])
