"""What `plan` and `adapt` both do first: open the host, and work out the slots on offer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokengraft.corpus.mixture import CorpusReader
from tokengraft.engine import FrontEnd
from tokengraft.errors import InputError
from tokengraft.formats.chat_template import fixed_texts
from tokengraft.formats.loading import LoadedTokenizer, load_tokenizer
from tokengraft.guard import tokens_used
from tokengraft.merge_graph import MergeGraph
from tokengraft.pretokenize import PreTokenizer
from tokengraft.prune import Offer, make_offer, named_ids
from tokengraft.ragged import Ragged
from tokengraft.recipe import Recipe, Source
from tokengraft.validate.liveness import judge_tokens
from tokengraft.word_counts import WordCounts

_GUARDED_WORDS_CHECKED = 20_000  # per source, with the real engine


@dataclass(frozen=True, eq=False)
class KeptText:
    """Text whose encoding must survive: all of it as pre-tokens, and a sample as it stands."""

    pre_tokens: list[Ragged]
    sample: list[str]


@dataclass(frozen=True, eq=False)
class Preparation:
    host: LoadedTokenizer
    graph: MergeGraph
    front_end: FrontEnd
    template: KeptText
    guards: list[KeptText]  # one per donor
    offer: Offer


def open_host(recipe: Recipe, reader: CorpusReader) -> LoadedTokenizer:
    with reader.progress.stage("read host"):
        host = load_tokenizer(recipe.host, recipe.pattern)
    reader.inputs.hashes |= host.hashes
    vocabulary = host.vocabulary
    if vocabulary.kind == "BPE" and (
        vocabulary.alphabet.continuation or vocabulary.alphabet.word_end
    ):
        raise InputError(
            f"{host.name} is an unsupported host: its BPE marks word ends or continuations "
            "(as CLIP's </w> does). It can be audited, but not adapted."
        )
    spans_words = vocabulary.kind == "BPE" and FrontEnd(vocabulary.settings).keeps_together(
        "a", " a"
    )
    for number, donor in enumerate(recipe.donors):
        if donor.phrases and not spans_words:
            raise InputError(
                f"donors[{number}].phrases: no token of {host.name} can span words. That takes a "
                "BPE host whose pre-tokenizer does not cut at spaces, such as Gemma. Remove "
                "`phrases`."
            )
        if "Latin" in donor.scripts and not donor.guard:
            reader.inputs.warnings.append(
                f"The donor {donor.label} writes in Latin and has no `guard`, so English and "
                "code may get other ids. Add `guard: [{wordfreq: en}]` to prevent that."
            )
    return host


def prepare(
    recipe: Recipe, host: LoadedTokenizer, reader: CorpusReader, untrained: Sequence[int] = ()
) -> Preparation:
    vocabulary = host.vocabulary
    front_end = FrontEnd(vocabulary.settings)
    guards = [_kept_text(donor.guard, front_end, reader) for donor in recipe.donors]
    wanted = _kept_text(recipe.prune.protect_text, front_end, reader)
    with reader.progress.stage("prune"):
        graph = MergeGraph(vocabulary)
        template = _template_text(host, front_end)
        protected = tokens_used(vocabulary, [b for t in (*guards, wanted) for b in t.pre_tokens])
        for ids in host.engine.iterate(template.sample + wanted.sample):
            protected[ids] = True
        protected[named_ids(vocabulary, recipe.prune.protect, "prune.protect")] = True
        protected[_configured_ids(host)] = True
        dead = judge_tokens(graph, host.engine, thorough=False).deaths if recipe.prune.tail else {}
        offer = make_offer(graph, recipe.prune, recipe.donor_scripts, protected, dead, untrained)
    for pool, count in offer.held_back.items():
        what = "named under prune.remove" if pool == "remove" else f"of {pool}"
        reader.inputs.warnings.append(
            f"{count:,} tokens {what} stay: they are protected, cannot be spelled otherwise, or "
            "are parts of tokens that stay."
        )
    return Preparation(host, graph, front_end, template, guards, offer)


def _configured_ids(host: LoadedTokenizer) -> np.ndarray:
    vocabulary = host.vocabulary
    ids = [index for _, index, _ in host.side_files.id_claims(vocabulary)]
    ids += [vocabulary.ids.get(token, -1) for token in host.side_files.named_tokens.values()]
    return np.array([index for index in ids if 0 <= index < len(vocabulary)], dtype=int)


def _template_text(host: LoadedTokenizer, front_end: FrontEnd) -> KeptText:
    texts = fixed_texts(host.side_files.chat_templates, host.side_files.named_tokens)
    # As pieces, so that a template's long lines are not one pre-token each on hosts like Gemma.
    words = {form for text in texts for word in text.split() for form in (word, " " + word)}
    stretches = {text[start : start + 400] for text in texts for start in range(0, len(text), 200)}
    pieces = {
        p
        for text in words | stretches
        for lead in ("", "\n")
        for p in front_end.pre_tokens(lead + text)
    }
    return KeptText([Ragged.of_bytes(sorted(pieces))] if pieces else [], texts)


def _kept_text(sources: Sequence[Source], front_end: FrontEnd, reader: CorpusReader) -> KeptText:
    pre_tokenizer, kept = PreTokenizer(front_end), KeptText([], [])
    for source in sources:
        counts = reader.in_full(source)
        with reader.progress.stage("guard"):
            kept.sample.extend(counts.heaviest(_GUARDED_WORDS_CHECKED))
            kept.pre_tokens.extend(texts for texts, _ in pre_tokenizer.split(counts))
            if front_end.pre_tokens("a") != [b"a"]:
                kept.pre_tokens.extend(_after_line_break(counts, pre_tokenizer))
    return kept


def _after_line_break(counts: WordCounts, pre_tokenizer: PreTokenizer) -> list[Ragged]:
    """A host that puts a space before each text puts none before its later lines."""
    return [texts for texts, _ in pre_tokenizer.split(counts.prefixed("\n"))]


def slots_wanted(recipe: Recipe, offer: Offer) -> int:
    """How many slots the donors may fill, if the offer allows it."""
    on_offer = len(offer.order)
    budgeted = sum(donor.tokens or 0 for donor in recipe.donors)
    sharing = any(donor.tokens is None for donor in recipe.donors)
    wanted = (recipe.tokens or max(on_offer, budgeted)) if sharing else budgeted
    if recipe.tokens and budgeted > recipe.tokens:
        raise InputError(
            f"The donors ask for {budgeted:,} tokens, but `tokens` allows {recipe.tokens:,}. "
            "Lower theirs, or raise it."
        )
    if wanted > on_offer or not on_offer:
        asked = f"The donors ask for {wanted:,} tokens, but " if wanted else ""
        raise InputError(
            f"{asked}`prune` offers {on_offer:,} slots. Lower `tokens`, lower the shares under "
            "prune.keep or raise prune.tail; `tokengraft plan` shows the slots per script."
        )
    if sharing and wanted == budgeted:
        raise InputError(
            f"The donors with `tokens` take all {wanted:,} slots and leave none for the others. "
            "Lower their `tokens`, or offer more under `prune`."
        )
    check_refilled(offer, wanted)
    return wanted


def check_refilled(offer: Offer, filled: int) -> None:
    if filled < offer.demanded:
        raise InputError(
            f"`prune` wipes {offer.demanded:,} tokens, but the donors fill only {filled:,} slots. "
            "Raise their `tokens`, give them more text, or keep a share above 0."
        )
