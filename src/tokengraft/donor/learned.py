"""A donor that learns its tokens from a corpus."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from tokengraft.arrays import Weighted, distinct_rows
from tokengraft.donor.characters import graft_characters
from tokengraft.donor.learner import learn_merges, segmented_words
from tokengraft.donor.own_tokenizer import by_use_in_host, own_tokens
from tokengraft.donor.phrases import LineSample, segmented_lines
from tokengraft.donor.piece_selection import select_pieces
from tokengraft.progress import Advance, ignore_progress
from tokengraft.rechain import Candidate, Graft, Role, rechain, rewritten
from tokengraft.unicode.scripts import is_fragment
from tokengraft.unicode.token_rule import TokenRule
from tokengraft.vocab import Bpe, Guard, Pipeline, Vocabulary, is_widened
from tokengraft.words.counts import WordCounts, character_weights

_SEEDS_PER_SLOT = 4


@dataclass(frozen=True, eq=False)
class LearnedDonor:
    rule: TokenRule
    pipeline: Pipeline
    counts: WordCounts
    pre_tokens: Sequence[Weighted]
    method: str = "continue"
    phrase_share: float = 0.0
    samples: Sequence[LineSample] = ()

    @cached_property
    def characters(self) -> dict[str, float]:
        """Uses per word of each character, after the host's normalizer."""
        total = self.counts.total
        return {c: weight / total for c, weight in character_weights(self.pre_tokens).items()}

    def examples(self, text: bytes) -> list[str]:
        """Words of the corpus that hold a token's text."""
        return self.counts.holding(text, most=2000)

    def graft(self, vocabulary: Vocabulary, slots: int, guard: Guard, advance: Advance) -> Graft:
        phrase_slots = int(slots * self.phrase_share)
        # Thousands of rare Han characters must not crowd out the words, where bytes can spell them.
        first = max(slots // 2, min(slots, 256)) if vocabulary.spells_in_bytes else slots
        urgent = self._urgent_characters(vocabulary, slots)
        graft = graft_characters(vocabulary, urgent, first, self.rule, guard)

        room = slots - phrase_slots - len(graft.entries)
        if room > 0:
            graft = graft.then(self._words(graft.vocabulary, room, guard, advance))
        room = min(phrase_slots, slots - len(graft.entries))
        if room > 0:
            phrases = self._phrases(graft.vocabulary, room, guard, advance)
            graft = graft.then(rechain(graft.vocabulary, phrases, room, self.rule.owns, guard))
            if left := slots - len(graft.entries):  # the share is a ceiling
                graft = graft.then(self._words(graft.vocabulary, left, guard, advance))
        room = slots - len(graft.entries)
        if room > 0:
            graft = graft.then(
                graft_characters(graft.vocabulary, self.characters, room, self.rule, guard)
            )
        return graft

    def _urgent_characters(self, vocabulary: Vocabulary, slots: int) -> dict[str, float]:
        """Those that get their tokens before any word does."""
        return self.characters

    def _words(self, vocabulary: Vocabulary, slots: int, guard: Guard, advance: Advance) -> Graft:
        if isinstance(vocabulary, Bpe):
            return self._merged_words(vocabulary, slots, guard, advance)
        return self._selected_words(vocabulary, slots, guard, advance)

    def _selected_words(
        self, vocabulary: Vocabulary, slots: int, guard: Guard, advance: Advance
    ) -> Graft:
        own = self._own_tokens(vocabulary, _SEEDS_PER_SLOT * slots, ignore_progress)
        guarded = guard.holding([token.text for token in own])
        seeds = [
            token
            for token, in_guard in zip(own, guarded, strict=True)
            if not in_guard and vocabulary.alphabet.spelling(token.text) not in vocabulary.all_ids
        ]
        chosen = select_pieces(vocabulary, seeds, distinct_rows(self.pre_tokens), slots, advance)
        return rechain(vocabulary, self._per_word(chosen), slots, self.rule.owns, guard)

    def _merged_words(self, vocabulary: Bpe, slots: int, guard: Guard, advance: Advance) -> Graft:
        if self.method == "bpe":
            own = self._per_word(self._own_tokens(vocabulary, 3 * slots, advance))
            words = distinct_rows(self.pre_tokens)
            ranked = by_use_in_host(vocabulary, own, words, slots, self.rule.owns, guard)
            return rechain(vocabulary, ranked, slots, self.rule.owns, guard)

        # Learned on the host's own pieces, each pair is the merge that re-chaining would find.
        words = segmented_words(vocabulary, self.pre_tokens, self.rule.fits_word)
        admits = partial(self._admits_word, guard)
        joins = learn_merges(vocabulary, words, slots, admits, advance, self.counts.total)
        return rewritten(vocabulary, joins)

    def _admits_word(self, guard: Guard, left: int, right: int, text: bytes) -> bool:
        return self.rule.is_word(text) and not guard.has_pair(left, right) and self._is_uncut(text)

    def _own_tokens(self, vocabulary: Vocabulary, count: int, advance: Advance) -> list[Candidate]:
        """Enough of the language's own tokens that `count` of them are new to the vocabulary."""
        known = sum(bool(scripts & self.rule.scripts) for scripts in vocabulary.scripts)
        fits, owns = self.rule.fits_word, self.rule.owns
        return own_tokens(self.characters, self.pre_tokens, count + known, fits, owns, advance)

    @cached_property
    def _is_uncut(self) -> Callable[[bytes], bool]:
        """Whether the pipeline leaves a text whole. It may cut a part of a widened word."""
        if not is_widened(self.pipeline):
            return lambda _: True
        return lambda text: len(self.pipeline.spellings(text.decode(errors="ignore"))) <= 1

    def _per_word(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        total = self.counts.total
        return [candidate._replace(gain=candidate.gain / total) for candidate in candidates]

    def _phrases(
        self, vocabulary: Vocabulary, slots: int, guard: Guard, advance: Advance
    ) -> list[Candidate]:
        def may_meet_in_guard(token: int) -> bool:
            unowned = token < len(vocabulary) and not self.rule.owns(vocabulary.texts[token] or b"")
            return unowned or guard.has_symbol(token)

        def admits(left: int, right: int, text: bytes) -> bool:
            # A guard knows words but not their order, so any two of its tokens may be neighbours.
            if may_meet_in_guard(left) and may_meet_in_guard(right):
                return False
            # A part does not show whether the pipeline joins a cut character to the next word.
            if is_fragment(text) and not self.rule.fits_word(text):
                return False
            bare = text if self.pipeline.alphabet.byte_level else text.strip()
            whole = len(self.pipeline.spellings(bare.decode(errors="ignore"))) <= 1
            return whole and self.rule.is_phrase(text)

        lines = segmented_lines(vocabulary, self.pipeline, self.samples, self.rule)
        words = sum(weight * sum(x.count(b" ") + 1 for x in part) for part, weight in self.samples)
        learned = [
            join.entry for join in learn_merges(vocabulary, lines, slots, admits, advance, words)
        ]
        return [c if self.rule.fits_word(c.text) else c._replace(role=Role.PHRASE) for c in learned]
