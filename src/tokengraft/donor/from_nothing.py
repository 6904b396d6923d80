"""A whole BPE tokenizer, trained from nothing behind a given pipeline."""

from collections.abc import Iterator

from tokengraft.donor.learner import distinct_batches, learn_merges, segmented_words
from tokengraft.progress import Advance
from tokengraft.rechain import Candidate, rechain, rewritten
from tokengraft.unicode.alphabet import BYTE_CHARACTERS, FALLBACK_TOKENS
from tokengraft.unicode.token_rule import stays_in_word
from tokengraft.vocab import Bpe, Guard, Pipeline, PreTokenizer, Vocabulary, stages
from tokengraft.words.counts import WordCounts, character_weights

_COVERED_SHARE = 0.99995  # of the text; rarer characters are spelled in bytes


def blank_like(template: Pipeline) -> Bpe:
    """A vocabulary of only the pipeline's special tokens and those for bytes."""
    byte_level, unknown = template.alphabet.byte_level, template.options.get("unk_token")
    specials = [added for added in template.added_tokens if added.get("special")]
    tokens = [added["content"] for added in specials] + ([unknown] if unknown else [])
    tokens += sorted(BYTE_CHARACTERS) if byte_level else FALLBACK_TOKENS
    ids = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    options = {**template.options, "type": "BPE", "byte_fallback": not byte_level}
    pipeline = template.with_settings(added_tokens=specials, padding=None, model=options)
    if not byte_level and not template.options.get("byte_fallback"):
        steps = [{"type": "ByteFallback"}, *stages(template.settings.get("decoder"))]
        pipeline = pipeline.with_settings(decoder={"type": "Sequence", "decoders": steps})
    return Bpe.build(pipeline.renumbered(ids), list(ids))


def grow(blank: Vocabulary, counts: WordCounts, size: int, advance: Advance) -> Vocabulary:
    """The blank vocabulary with characters, and then merges up to `size`."""
    pre_tokens, lettered = PreTokenizer(blank.pipeline).split(counts.batches()), blank
    if not blank.alphabet.byte_level:  # which finds its own characters
        letters = [Candidate(c.encode()) for c in _common(character_weights(pre_tokens))]
        room = size - len(blank)
        lettered = rechain(blank, letters, room, lambda _: True, Guard(blank)).vocabulary
    # A pipeline that cuts nothing leaves it to us to keep words, digits and signs apart.
    fits = stays_in_word if blank.pipeline.keeps_together("a", ",") else lambda _: True
    words = segmented_words(lettered, distinct_batches(pre_tokens), fits)
    del pre_tokens
    joins = learn_merges(lettered, words, size - len(lettered), lambda _, __, t: fits(t), advance)
    return rewritten(lettered, joins).vocabulary


def _common(weights: dict[str, float]) -> Iterator[str]:
    yield " "
    left = _COVERED_SHARE * sum(weights.values())
    for character, weight in weights.items():
        if left > 0:
            yield character
        left -= weight
