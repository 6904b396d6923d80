"""A donor that learns its tokens from a corpus."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from tokengraft.donor.characters import graft_characters
from tokengraft.donor.learner import Learned, Weighted, distinct_rows, learn_merges, segmented_words
from tokengraft.donor.own_tokenizer import by_use_in_host, own_tokens
from tokengraft.donor.phrases import Sample, segmented_lines
from tokengraft.donor.pieces import select_pieces
from tokengraft.engine import FrontEnd
from tokengraft.guard import Guard
from tokengraft.pretokenize import PreTokenizer
from tokengraft.progress import Advance
from tokengraft.rechain import Candidate, Graft, Role, rechain
from tokengraft.token_rule import TokenRule
from tokengraft.vocabulary import Vocabulary
from tokengraft.word_counts import WordCounts, character_weights

_SEEDS_PER_SLOT = 4


@dataclass(frozen=True, eq=False)
class LearnedDonor:
    rule: TokenRule
    front_end: FrontEnd
    counts: WordCounts
    pre_tokens: Sequence[Weighted]
    method: str = "continue"
    phrase_share: float = 0.0
    samples: Sequence[Sample] = ()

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
        spells_bytes = vocabulary.alphabet.byte_level or vocabulary.byte_fallback
        first = max(slots // 2, min(slots, 256)) if spells_bytes else slots
        graft = graft_characters(vocabulary, self.characters, first, self.rule, guard)

        room = slots - phrase_slots - len(graft.entries)
        if room > 0:
            words = self._words(graft.vocabulary, room, guard, advance)
            graft = graft.then(rechain(graft.vocabulary, words, room, self.rule.owns, guard))
        room = min(phrase_slots, slots - len(graft.entries))
        if room > 0:
            phrases = self._phrases(graft.vocabulary, room, guard, advance)
            graft = graft.then(rechain(graft.vocabulary, phrases, room, self.rule.owns, guard))
        room = slots - len(graft.entries)
        if room > 0:
            graft = graft.then(
                graft_characters(graft.vocabulary, self.characters, room, self.rule, guard)
            )
        return graft

    def _words(
        self, vocabulary: Vocabulary, slots: int, guard: Guard, advance: Advance
    ) -> list[Candidate]:
        if vocabulary.kind != "BPE":
            return self._pieces(vocabulary, slots, guard, advance)
        if self.method == "bpe":
            own = self._candidates(
                self._own_tokens(vocabulary, 3 * slots, advance), self.counts.total
            )
            words = distinct_rows(self.pre_tokens)
            return by_use_in_host(vocabulary, own, words, slots, self.rule.owns, guard)

        def admits(left: int, right: int, text: bytes) -> bool:
            return self.rule.is_word(text) and not guard.has_pair(left, right)

        words = segmented_words(vocabulary, self.pre_tokens, self.rule.fits_word)
        learned = learn_merges(vocabulary, words, slots, admits, advance)
        return self._candidates(learned, self.counts.total)

    def _own_tokens(self, vocabulary: Vocabulary, count: int, advance: Advance) -> list[Learned]:
        """Enough of the language's own tokens that `count` of them are new to the vocabulary."""
        known = sum(bool(scripts & self.rule.scripts) for scripts in vocabulary.scripts)
        fits, owns = self.rule.fits_word, self.rule.owns
        return own_tokens(self.characters, self.pre_tokens, count + known, fits, owns, advance)

    def _pieces(
        self, vocabulary: Vocabulary, slots: int, guard: Guard, advance: Advance
    ) -> list[Candidate]:
        own = self._own_tokens(vocabulary, _SEEDS_PER_SLOT * slots, lambda _: None)
        guarded = guard.holding([token.text for token in own])
        seeds = [
            token
            for token, in_guard in zip(own, guarded, strict=True)
            if not in_guard and vocabulary.alphabet.spelling(token.text) not in vocabulary.all_ids
        ]
        chosen = select_pieces(vocabulary, seeds, distinct_rows(self.pre_tokens), slots, advance)
        total = self.counts.total
        return [piece._replace(gain=piece.gain / total) for piece in chosen]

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
            whole = len(self.front_end.spellings(text.decode(errors="ignore").strip())) <= 1
            return whole and self.rule.is_phrase(text)

        lines = segmented_lines(vocabulary, PreTokenizer(self.front_end), self.samples, self.rule)
        words = sum(weight * sum(x.count(b" ") + 1 for x in part) for part, weight in self.samples)
        learned = self._candidates(learn_merges(vocabulary, lines, slots, admits, advance), words)
        return [c if self.rule.fits_word(c.text) else c._replace(role=Role.PHRASE) for c in learned]

    @staticmethod
    def _candidates(learned: Iterable[Learned], total: int) -> list[Candidate]:
        return [Candidate(token.text, token.uses / total) for token in learned]
