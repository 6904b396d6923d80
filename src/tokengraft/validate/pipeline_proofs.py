"""Proofs that the stages before the model never hand it a token's text."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

from tokengraft.alphabet import readable, stages, visible
from tokengraft.engine import FrontEnd
from tokengraft.scripts import assigned_characters, completions, split_partial
from tokengraft.split_patterns import GPT2
from tokengraft.validate.pattern_proofs import SplitPattern
from tokengraft.vocabulary import Vocabulary

_UNICODE_FORMS = ("NFC", "NFD", "NFKC", "NFKD")
# These decide each cut from the characters on its two sides alone.
_LOCAL_SPLITTERS = (
    "Whitespace",
    "WhitespaceSplit",
    "BertPreTokenizer",
    "Digits",
    "Punctuation",
    "CharDelimiterSplit",
)
_KINDS_OF_CHARACTER = "a1._\u00a7"


class Reason(StrEnum):
    NO_MERGE = "no-merge"
    DEAD_PART = "dead-part"
    EARLIER_MERGE = "earlier-merge"
    OUTSCORED = "outscored"
    TOO_LONG = "too-long"
    PRE_TOKENIZER = "pre-tokenizer"
    NORMALIZER = "normalizer"
    ADDED_TOKEN = "added-token"
    INVALID_UTF8 = "invalid-utf8"
    OUTSIDE_ALPHABET = "outside-alphabet"
    EMPTY = "empty"


@dataclass(frozen=True)
class Death:
    reason: Reason
    evidence: str


def quoted(text: str) -> str:
    return f'"{visible(text)}"'


class PipelineProofs:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._alphabet = vocabulary, vocabulary.alphabet
        self._front_end = FrontEnd(vocabulary.settings)
        self._normalizers = list(stages(vocabulary.settings.get("normalizer")))
        self._splitters = list(stages(vocabulary.settings.get("pre_tokenizer")))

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
            self._shadowed(whole) or self._rewritten(whole, tail) or self._split(whole, continues)
        )

    @cached_property
    def _character_map(self) -> tuple[frozenset[str], frozenset[str], bool]:
        """What the normalizer can put out, what it makes of other characters, and if it deletes."""
        # Stages that work on the ends of a text add or drop no kind of character.
        inner = [s for s in self._normalizers if s.get("type") not in ("Prepend", "Strip")]
        normalize = FrontEnd({"normalizer": {"type": "Sequence", "normalizers": inner}}).normalize
        characters = assigned_characters()
        results = list(map(normalize, characters))
        changed = [new for old, new in zip(characters, results, strict=True) if new != old]
        inserted = "".join(s.get("content") or s.get("prepend") or "" for s in self._normalizers)
        return (
            frozenset("".join(results) + inserted),
            frozenset("".join(changed) + inserted),
            "" in changed,
        )

    def _never_put_out(self, character: str) -> bool:
        kept = character in self._front_end.normalize(f"x{character}x")
        # The alphabet's own space mark, and whatever later stages insert, are not at issue.
        if kept or character in " " + self._alphabet.space or character in self._character_map[0]:
            return False
        return character not in self._front_end.normalize(unicodedata.normalize("NFD", character))

    def _rewritten(self, whole: str, tail: bytes) -> Death | None:
        if not self._normalizers:
            return None
        form, *later = (stage.get("type") for stage in self._normalizers)
        if form in _UNICODE_FORMS and not later:
            # Every part of a text in a Unicode normal form is itself in that form.
            rewritten = self._front_end.normalize(whole) != whole
        else:
            rewritten = any(map(self._never_put_out, whole))
        if rewritten:
            result = self._front_end.normalize(whole)
            return Death(Reason.NORMALIZER, f"it rewrites {_points(whole)} as {_points(result)}")
        span = completions(tail) if tail else range(0)
        if 0 < len(span) <= 64 and all(self._never_put_out(chr(point)) for point in span):
            evidence = f"it rewrites every character that starts with {readable(tail)}"
            return Death(Reason.NORMALIZER, evidence)
        return None

    def _shadowed(self, whole: str) -> Death | None:
        for added in self._vocabulary.added_tokens:
            content = added["content"]
            if not content or content not in whole or added.get("single_word"):
                continue
            if self._has_one_source(content, bool(added.get("normalized"))):
                evidence = f"the added token {quoted(content)} is taken out of the text first"
                return Death(Reason.ADDED_TOKEN, evidence)
        return None

    def _has_one_source(self, content: str, normalized: bool) -> bool:
        """Whether the model can meet this text only where the added token would have matched."""
        if " " in content and (self._alphabet.space != " " or content.startswith(" ")):
            return False
        if not self._normalizers:
            return True
        if self._front_end.normalize(content) != content:
            return False
        if normalized:
            return True
        _, made_of_others, deletes = self._character_map
        composed = unicodedata.normalize("NFD", content) != content
        return not (deletes or composed or made_of_others.intersection(content))

    def _split(self, whole: str, continues: bool) -> Death | None:
        if any(always_cuts(whole, continues) for always_cuts in self._cutters):
            shown = ("a" if continues else "") + whole
            pieces = [readable(piece) for piece in self._front_end.pre_tokens(shown)]
            example = " + ".join(f'"{piece}"' for piece in pieces) or "nothing"
            return Death(Reason.PRE_TOKENIZER, f"it is always cut; {quoted(shown)} gives {example}")
        return None

    @cached_property
    def _cutters(self) -> list[Callable[[str, bool], bool]]:
        return list(self._stage_cutters())

    def _stage_cutters(self) -> Iterator[Callable[[str, bool], bool]]:
        """For each stage that we can reason about, a test of whether it always cuts a text."""
        mark = self._alphabet.space
        kinds = [stage.get("type") for stage in self._splitters]
        for index, stage in enumerate(self._splitters):
            later = self._splitters[index:]
            adds_space = any(
                s.get("type") == "Metaspace" or s.get("add_prefix_space") for s in later
            )
            # Before Metaspace runs, a space in a token may have been a space or the mark itself.
            spaces = {mark, " "} if "Metaspace" in kinds[index:] else {mark}
            if cuts := self._stage_test(stage):
                yield _in_every_form(cuts, spaces, adds_space)
            if stage.get("type") == "ByteLevel":
                return  # later stages see stand-ins for bytes

    def _stage_test(self, stage: Mapping[str, Any]) -> Callable[[str, bool], bool] | None:
        kind = stage.get("type")
        if kind == "Metaspace" and stage.get("split", True):
            return lambda text, continues: (
                self._alphabet.space in text[not continues :].replace(" ", self._alphabet.space)
            )
        if kind == "ByteLevel" and stage.get("use_regex", True):
            return _pattern_test(GPT2, "Isolated", False)
        if kind == "Split" and "Regex" in stage["pattern"]:
            return _pattern_test(stage["pattern"]["Regex"], stage["behavior"], stage["invert"])
        if kind in _LOCAL_SPLITTERS or (kind == "Split" and len(stage["pattern"]["String"]) == 1):
            pads = any(s.get("handle_chinese_chars") for s in self._normalizers[-1:])
            padding = {"type": "BertNormalizer", "clean_text": False, "handle_chinese_chars": True}
            padding |= {"strip_accents": False, "lowercase": False}
            split = FrontEnd({"normalizer": padding if pads else None, "pre_tokenizer": stage})

            def always_cuts(text: str, continues: bool) -> bool:
                lefts = (*_KINDS_OF_CHARACTER, text[:1]) if continues else ("",)
                return all(split.spellings(left + text) != [left + text] for left in lefts)

            return always_cuts
        return None


def _in_every_form(
    cuts: Callable[[str, bool], bool], spaces: set[str], adds_space: bool
) -> Callable[[str, bool], bool]:
    def always_cuts(text: str, continues: bool) -> bool:
        text = text.removeprefix(" ") if adds_space and not continues else text
        return bool(text) and all(cuts(text.replace(" ", space), continues) for space in spaces)

    return always_cuts


def _pattern_test(source: str, behavior: str, invert: bool) -> Callable[[str, bool], bool] | None:
    if behavior in ("Isolated", "Removed"):
        with suppress(ValueError):
            pattern = SplitPattern(source)
            keeps_matches = behavior == "Isolated" or invert
            keeps_gaps = behavior == "Isolated" or not invert
            return lambda text, _: (
                not (
                    (keeps_matches and pattern.fits_a_match(text))
                    or (keeps_gaps and pattern.fits_a_gap(text))
                )
            )
    return None


def _points(text: str) -> str:
    """Text with its code points, since a rewritten character often looks the same."""
    points = " ".join(f"{ord(character):04X}" for character in text[:8])
    return f"{quoted(text)} ({points}{' ...' * (len(text) > 8)})"
