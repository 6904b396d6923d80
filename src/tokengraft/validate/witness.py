"""Witnesses: texts whose encoding by the real engine holds a given token."""

import random
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, cached_property
from itertools import islice, product

import unicodedataplus as ucd

from tokengraft.unicode.scripts import assigned_characters, completions, split_partial
from tokengraft.vocab import Engine, Vocabulary

_BEFORE = ("\n", "\u2603", "a", "1", ".", "\ua66e", " ", "a ", "\t", "A", "'", "\u4e00", ".\n")
_AFTER = ("a", " ", "\n", "1", ".", " a", "\u2603")
_DEEP_ATTEMPTS = 1500


class WitnessSearch:
    def __init__(self, vocabulary: Vocabulary, engine: Engine) -> None:
        self._vocabulary, self._engine = vocabulary, engine
        self.found: dict[int, str] = {}

    def alone(self, tokens: Collection[int]) -> list[int]:
        """Try each token's own text. Every search returns the tokens still missing."""
        texts = self._vocabulary.texts
        return self._try([(t, (texts[t] or b"").decode(errors="ignore")) for t in tokens], tokens)

    def in_plain_contexts(self, tokens: Collection[int]) -> list[int]:
        return self.with_attempts(tokens, self._plain_attempts)

    def in_any_context(self, tokens: Collection[int]) -> list[int]:
        return self.with_attempts(tokens, self._deep_attempts)

    def with_attempts(
        self, tokens: Collection[int], attempts: Callable[[int], Iterable[str]]
    ) -> list[int]:
        """Try each token's attempts, a few at first and more each round."""
        pending = {token: iter(attempts(token)) for token in tokens}
        step = 1
        while pending:
            batch = [(t, text) for t, texts in pending.items() for text in islice(texts, step)]
            missing = self._try(batch, {token for token, _ in batch})
            pending = {token: pending[token] for token in missing}
            step = min(2 * step, max(200_000 // max(len(pending), 1), 1))
        return [token for token in tokens if token not in self.found]

    def _try(self, batch: list[tuple[int, str]], tokens: Collection[int]) -> list[int]:
        encodings = self._engine.iterate([text for _, text in batch])
        for (token, text), ids in zip(batch, encodings, strict=True):
            if token in ids:
                self.found.setdefault(token, text)
        return [token for token in tokens if token not in self.found]

    def _plain_attempts(self, token: int) -> Iterator[str]:
        parts = split_partial(self._vocabulary.texts[token] or b"")
        if parts is None:
            return
        head, whole, tail = parts
        if head or tail:
            yield from islice(self._deep_attempts(token), 30)
            return
        if whole.startswith(" "):
            yield whole[1:]  # for a pipeline that puts the space there itself
        yield from (before + whole for before in _BEFORE)
        yield from (a + whole + z for z, a in product(_AFTER, ("", "a", "\n", "1")))
        yield whole.replace(" ", self._vocabulary.alphabet.space)
        yield self._vocabulary.tokens[token] or ""

    def _deep_attempts(self, token: int) -> Iterator[str]:
        """Seeded random neighbours, and every way to complete the characters that are cut."""
        parts = split_partial(self._vocabulary.texts[token] or b"")
        if parts is None:
            return
        head, whole, tail = parts
        firsts = _ending_in(head) if head else [""]
        lasts = _starting_with(tail) if tail else [""]
        draw = random.Random(token)
        for attempt in range(_DEEP_ATTEMPTS if firsts and lasts else 0):
            first, last = draw.choice(firsts), draw.choice(lasts)
            if head and attempt % 3:  # most often a character near the token's own
                near = [c for c in draw.choices(firsts, k=8) if _akin(c, whole + last)]
                first = (near or [first])[0]
            before = self._neighbour(draw, whole + first) if attempt % 4 else ""
            after = self._neighbour(draw, whole + last) if attempt % 3 == 2 else ""
            yield before + first + whole + last + after

    def _neighbour(self, draw: random.Random, own: str) -> str:
        pools = (_BEFORE, own or " ", " ", self._words, self._characters)
        return "".join(draw.choice(draw.choice(pools)) for _ in range(draw.choice((1, 1, 2, 3))))

    @cached_property
    def _words(self) -> list[str]:
        texts = filter(None, self._vocabulary.texts)
        return [text.decode(errors="ignore") for text in islice(texts, 50_000)] or [""]

    @cached_property
    def _characters(self) -> list[str]:
        return sorted({character for word in self._words for character in word}) or [""]


def _akin(character: str, text: str) -> bool:
    return not text or ucd.script(character) == ucd.script(text[0])


@cache
def _by_last_byte() -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    for character in assigned_characters()[0x80:]:
        found.setdefault(0x80 | ord(character) & 0x3F, []).append(character)
    return found


@cache
def _ending_in(head: bytes) -> list[str]:
    """Characters with these last bytes. Han would crowd out the others, so it is thinned."""
    matches = [c for c in _by_last_byte()[head[-1]] if c.encode()[1:].endswith(head)]
    varied = [c for i, c in enumerate(matches) if c < "\u3400" or i % 4 == 0 or len(matches) < 99]
    if varied:
        return varied
    leads = (bytes([lead]) for lead in range(0xC2, 0xF5))
    return [c for lead in leads if (c := (lead + head).decode(errors="ignore"))]


@cache
def _starting_with(tail: bytes) -> list[str]:
    span = completions(tail)
    characters = [chr(point) for point in span[:: max(len(span) // 4096, 1)]]
    return [c for c in characters if ucd.category(c) != "Cn"] or characters
