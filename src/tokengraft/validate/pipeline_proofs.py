"""Proofs that the stages before the model never hand it a token's text."""

import unicodedata
from functools import cached_property

from tokengraft.unicode.display import readable
from tokengraft.unicode.scripts import assigned_characters, completions, split_partial
from tokengraft.validate.cut_proofs import CutProofs, adds_space
from tokengraft.validate.deaths import Death, Reason, quoted
from tokengraft.vocab import Pipeline, Vocabulary

_UNICODE_FORMS = ("NFC", "NFD", "NFKC", "NFKD")


class PipelineProofs:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._alphabet = vocabulary, vocabulary.alphabet
        self._pipeline = vocabulary.pipeline
        self._normalizers = vocabulary.pipeline.normalizers
        self._cuts = CutProofs(vocabulary)

    def impossible_spelling(self, token: int) -> Death | None:
        """Faults that need no search."""
        spelling, text = self._vocabulary.tokens[token] or "", self._vocabulary.texts[token]
        if not spelling:
            return Death(Reason.EMPTY, "it is the empty string")
        if text is None and self._alphabet.byte_level:
            stray = next(c for c in spelling if self._alphabet.plain_text(c) is None)
            evidence = f"{quoted(stray)} (U+{ord(stray):04X}) stands for no byte"
            return Death(Reason.OUTSIDE_ALPHABET, evidence)
        if text is None:
            return Death(Reason.NORMALIZER, f"every space becomes {quoted(self._alphabet.space)}")
        if split_partial(text) is None:
            return Death(Reason.INVALID_UTF8, f"no UTF-8 text holds the bytes {text.hex(' ')}")
        return None

    def death(self, token: int) -> Death | None:
        spelling = self._vocabulary.tokens[token] or ""
        core, starts_word, _ = self._alphabet.strip_affixes(spelling)
        _, whole, tail = split_partial(self._alphabet.plain_text(core) or b"") or (b"", "", b"")
        continues = bool(self._alphabet.continuation) and not starts_word
        return (
            self._shadowed(whole)
            or self._rewritten(whole, tail)
            or self._cuts.death(whole, continues)
        )

    @cached_property
    def _character_map(self) -> tuple[frozenset[str], frozenset[str], bool]:
        """The characters that the normalizer can put out, those that it makes out of other
        characters, and whether it deletes any.
        """
        # Stages that work on the ends of a text add or drop no kind of character.
        inner = [s for s in self._normalizers if s.get("type") not in ("Prepend", "Strip")]
        normalize = Pipeline({"normalizer": {"type": "Sequence", "normalizers": inner}}).normalize
        characters = assigned_characters()
        results = list(map(normalize, characters))
        changed = [new for old, new in zip(characters, results, strict=True) if new != old]
        inserted = "".join(s.get("content") or s.get("prepend") or "" for s in self._normalizers)
        return (
            frozenset("".join(results) + inserted),
            frozenset("".join(changed) + inserted),
            "" in changed or any(s.get("content") == "" for s in self._normalizers),
        )

    def _never_put_out(self, character: str) -> bool:
        kept = character in self._pipeline.normalize(f"x{character}x")
        # The alphabet's own space mark, and whatever later stages insert, are not at issue.
        if kept or character in " " + self._alphabet.space or character in self._character_map[0]:
            return False
        return character not in self._pipeline.normalize(unicodedata.normalize("NFD", character))

    def _rewritten(self, whole: str, tail: bytes) -> Death | None:
        if not self._normalizers:
            return None
        form, *later = (stage.get("type") for stage in self._normalizers)
        if form in _UNICODE_FORMS and not later:
            # Every part of a text in a Unicode normal form is itself in that form.
            rewritten = self._pipeline.normalize(whole) != whole
        else:
            rewritten = any(map(self._never_put_out, whole))
        if rewritten:
            result = self._pipeline.normalize(whole)
            return Death(Reason.NORMALIZER, f"it rewrites {_points(whole)} as {_points(result)}")
        span = completions(tail) if tail else range(0)
        if 0 < len(span) <= 64 and all(self._never_put_out(chr(point)) for point in span):
            evidence = f"it rewrites every character that starts with {readable(tail)}"
            return Death(Reason.NORMALIZER, evidence)
        return None

    def _shadowed(self, whole: str) -> Death | None:
        # A pre-tokenizer puts its own space only before a piece that does not start with one.
        if self._pipeline_adds_space and not whole.startswith("  "):
            whole = whole.removeprefix(" ")
        for added in self._vocabulary.added_tokens:
            content = added["content"]
            if not content or content not in whole or added.get("single_word"):
                continue
            normalized = bool(added.get("normalized"))
            if self._has_one_source(content, normalized) and not self._may_be_passed_over(content):
                evidence = f"the added token {quoted(content)} is taken out of the text first"
                return Death(Reason.ADDED_TOKEN, evidence)
        return None

    @cached_property
    def _pipeline_adds_space(self) -> bool:
        return any(map(adds_space, self._pipeline.splitters))

    @cached_property
    def _single_words(self) -> list[str]:
        words = [a["content"] for a in self._vocabulary.added_tokens if a.get("single_word")]
        return [*words, *map(self._pipeline.normalize, words)]

    def _may_be_passed_over(self, content: str) -> bool:
        """A `single_word` match inside a word is dropped, and hides any that starts within it."""
        return any(
            content in word or any(word.endswith(content[:n]) for n in range(1, len(content)))
            for word in self._single_words
        )

    def _has_one_source(self, content: str, normalized: bool) -> bool:
        """Whether the model can meet this text only where the added token would have matched."""
        if " " in content and self._alphabet.space != " ":
            return False  # the text may have held the mark itself
        if not self._normalizers:
            return True
        if self._pipeline.normalize(content) != content:
            return False
        if normalized:
            return True
        _, made_of_others, deletes = self._character_map
        composed = unicodedata.normalize("NFD", content) != content
        return not (deletes or composed or made_of_others.intersection(content))


def _points(text: str) -> str:
    """Text with its code points, since a rewritten character often looks the same."""
    points = " ".join(f"{ord(character):04X}" for character in text[:8])
    return f"{quoted(text)} ({points}{' ...' if len(text) > 8 else ''})"
