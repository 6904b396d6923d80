"""The first half of an operation, and all that `plan` needs: what must stay, and what may go."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tokengraft.arrays import Ragged
from tokengraft.progress import Progress
from tokengraft.prune import Offer, make_offer, named_ids
from tokengraft.recipe import Recipe
from tokengraft.surgery.host import Host
from tokengraft.validate.liveness import judge_tokens
from tokengraft.vocab import Pipeline, PreTokenizer, tokens_used
from tokengraft.words.counts import WordCounts

_GUARDED_WORDS_CHECKED = 20_000  # per source, with the real engine


@dataclass(frozen=True, eq=False)
class Hints:
    """What was read for a recipe's `guard`, `protect_text` and `untrained`."""

    guards: Sequence[Sequence[WordCounts]]  # for each donor
    protected: Sequence[WordCounts] = ()
    used: Collection[int] = ()  # the tokens that the engine found in both
    untrained: Sequence[int] = ()


@dataclass(frozen=True, eq=False)
class KeptText:
    """Text whose encoding must survive: all of it as pre-tokens, and a sample as it stands."""

    pre_tokens: list[Ragged]
    sample: list[str]


@dataclass(frozen=True, eq=False)
class Survey:
    host: Host
    recipe: Recipe
    template: KeptText
    guards: list[KeptText]  # one per donor
    offer: Offer

    @property
    def warnings(self) -> list[str]:
        unguarded = [
            f"The donor {donor.label} writes in Latin and has no `guard`, so English and "
            "code may get other ids. Add `guard: [{wordfreq: en}]` to prevent that."
            for donor in self.recipe.donors
            if "Latin" in donor.scripts and not donor.guard
        ]
        return unguarded + [
            f"{count:,} tokens {'named under prune.remove' if pool == 'remove' else 'of ' + pool} "
            "stay: they are protected, cannot be spelled otherwise, or are parts of tokens that "
            "stay."
            for pool, count in self.offer.held_back.items()
        ]


def survey(host: Host, recipe: Recipe, hints: Hints, progress: Progress) -> Survey:
    vocabulary, rules = host.vocabulary, recipe.prune
    *guards, wanted = (
        _kept_text(texts, vocabulary.pipeline, progress)
        for texts in (*hints.guards, hints.protected)
    )
    with progress.stage("prune"):
        template = _template_text(list(host.template_texts), vocabulary.pipeline)
        protected = tokens_used(vocabulary, [b for t in (*guards, wanted) for b in t.pre_tokens])
        for ids in host.engine.iterate(template.sample + wanted.sample):
            protected[ids] = True
        protected[named_ids(vocabulary, rules.protect, "prune.protect")] = True
        protected[[*host.named_ids, *hints.used]] = True
        dead = judge_tokens(vocabulary, host.engine, thorough=False).deaths if rules.tail else {}
        offer = make_offer(
            vocabulary, rules, recipe.donor_scripts, protected, dead, hints.untrained
        )
    return Survey(host, recipe, template, guards, offer)


def _template_text(texts: list[str], pipeline: Pipeline) -> KeptText:
    # As pieces, so that a template's long lines are not one pre-token each on hosts like Gemma.
    words = {form for text in texts for word in text.split() for form in (word, " " + word)}
    stretches = {text[start : start + 400] for text in texts for start in range(0, len(text), 200)}
    pieces = {
        p
        for text in words | stretches
        for lead in ("", "\n")
        for p in pipeline.pre_tokens(lead + text)
    }
    return KeptText([Ragged.of_bytes(sorted(pieces))] if pieces else [], texts)


def _kept_text(texts: Sequence[WordCounts], pipeline: Pipeline, progress: Progress) -> KeptText:
    pre_tokenizer, kept = PreTokenizer(pipeline), KeptText([], [])
    for counts in texts:
        with progress.stage("guard"):
            kept.sample.extend(counts.heaviest(_GUARDED_WORDS_CHECKED))
            batches = list(counts.batches())
            # A host that puts a space before each text puts none before its later lines.
            if pipeline.pre_tokens("a") != [b"a"]:
                batches += counts.prefixed("\n").batches()
            kept.pre_tokens.extend(pieces for pieces, _ in pre_tokenizer.split(batches))
    return kept
