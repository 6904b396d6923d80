"""A donor whose tokens are given: those of another tokenizer, or a list of words."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tokengraft.donor.characters import graft_characters
from tokengraft.donor.obstacles import pipeline_obstacle
from tokengraft.progress import Advance
from tokengraft.rechain import Candidate, Graft, Outcome, rechain
from tokengraft.unicode.token_rule import MAX_TOKEN_BYTES, TokenRule
from tokengraft.vocab import Guard, Vocabulary

_CAPITALISED_SHARE = 0.15  # of an entry's uses


@dataclass(frozen=True, eq=False)
class ReadyMadeDonor:
    rule: TokenRule
    candidates: Sequence[Candidate]
    refused: Mapping[bytes, Outcome]
    entries: Mapping[str, bytes] = field(default_factory=dict)  # of a list, with their tokens

    @classmethod
    def of_tokenizer(cls, donor: Vocabulary, host: Vocabulary, rule: TokenRule) -> "ReadyMadeDonor":
        """The donor's tokens of these scripts, in the order of their ranks, scores or ids."""
        end_mark = b" " if donor.alphabet.word_end else b""
        texts = [
            (donor.texts[index] or b"").removesuffix(end_mark)
            for index in donor.by_frequency().tolist()
            if donor.scripts[index] & rule.scripts
        ]
        whole = [text for text in dict.fromkeys(texts) if _is_whole(text)]
        spans_words = host.pipeline.keeps_together("a", " a")

        def misfit(text: bytes) -> Outcome | None:
            fits = rule.is_word(text) or (spans_words and b" " in text[1:] and rule.is_phrase(text))
            return None if fits else Outcome.NO_WORD

        return cls._screened(dict(zip(whole, _zipf(len(whole)), strict=True)), host, rule, misfit)

    @classmethod
    def of_words(
        cls,
        entries: Mapping[str, float],
        host: Vocabulary,
        rule: TokenRule,
        capitalised: bool = False,
    ) -> "ReadyMadeDonor":
        """Each entry as it stands after a space; then, if room is left, with no space before."""
        normalize = host.pipeline.pre_tokens_in_line
        ranked = sorted(entries, key=lambda word: -entries[word])
        total = sum(entries.values())
        counted = len(set(entries.values())) > 1
        gains = [entries[word] / total for word in ranked] if counted else _zipf(len(ranked))
        words = dict(zip(ranked, gains, strict=True))
        if capitalised:
            for word in ranked:
                words.setdefault(word[0].title() + word[1:], words[word] * _CAPITALISED_SHARE)
        offered, tokens = dict[bytes, float](), dict[str, bytes]()
        for lead, share in ((b" ", 1.0), (b"", 0.05)):
            for word, gain in words.items():
                pieces = normalize(" " + word)  # so that an uncased host gets its own spelling
                text = pieces[0].removeprefix(b" ") if len(pieces) == 1 else word.encode()
                offered.setdefault(lead + text, gain * share)
                tokens.setdefault(word, lead + text)

        def misfit(text: bytes) -> Outcome | None:
            return Outcome.NO_WORD if len(text) > MAX_TOKEN_BYTES else None

        return replace(cls._screened(offered, host, rule, misfit), entries=tokens)

    @classmethod
    def _screened(
        cls,
        gains: Mapping[bytes, float],
        host: Vocabulary,
        rule: TokenRule,
        misfit: Callable[[bytes], Outcome | None],
    ) -> "ReadyMadeDonor":
        """A donor of the texts that could be live in this host, and why the rest could not."""
        by_start: dict[bytes, list[bytes]] = {}
        for content in map(str.encode, rule.added_tokens):
            by_start.setdefault(content[:1], []).append(content)
        refused = {}
        for text in gains:
            if not rule.owns(text):
                refused[text] = Outcome.FOREIGN
            elif any(c in text for s, contents in by_start.items() if s in text for c in contents):
                refused[text] = Outcome.SHADOWED
            elif obstacle := pipeline_obstacle(text, host) or misfit(text):
                refused[text] = obstacle
        candidates = [Candidate(text, gain) for text, gain in gains.items() if text not in refused]
        return cls(rule, candidates, refused)

    def examples(self, text: bytes) -> list[str]:
        return [c.text.decode() for c in self.candidates if text in c.text][:200]

    def graft(self, vocabulary: Vocabulary, slots: int, guard: Guard, advance: Advance) -> Graft:
        graft = Graft(vocabulary)
        # A character-level BPE gets a missing character along with the first token that needs it.
        if vocabulary.alphabet.byte_level or not vocabulary.is_plain_bpe:
            weights: Counter[str] = Counter()
            for candidate in self.candidates[:slots]:
                weights.update(dict.fromkeys(candidate.text.decode(), candidate.gain))
            characters = dict(weights.most_common())
            graft = graft_characters(vocabulary, characters, slots // 2, self.rule, guard)
        room = slots - len(graft.entries)
        tokens = rechain(graft.vocabulary, self.candidates, room, self.rule.owns, guard)
        advance(slots)
        graft = graft.then(tokens)
        outcomes = {candidate.text: graft.outcomes[candidate.text] for candidate in self.candidates}
        return replace(graft, outcomes={**outcomes, **self.refused})


def _zipf(count: int) -> list[float]:
    """Gains for tokens that come with an order but no counts."""
    return [1 / (rank * math.log(count + 2)) for rank in range(1, count + 1)]


def _is_whole(text: bytes) -> bool:
    return text.decode(errors="ignore").encode() == text
