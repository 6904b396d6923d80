"""Proofs that the pre-tokenizer always cuts a text."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from tokengraft.unicode.display import readable
from tokengraft.validate.deaths import Death, Reason, quoted
from tokengraft.validate.pattern_proofs import SplitPattern
from tokengraft.vocab import Pipeline, Vocabulary
from tokengraft.vocab.split_patterns import GPT2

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


def adds_space(stage: Mapping[str, Any]) -> bool:
    return stage.get("type") == "Metaspace" or bool(stage.get("add_prefix_space"))


class CutProofs:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._alphabet, self._pipeline = vocabulary.alphabet, vocabulary.pipeline
        self._normalizers = vocabulary.pipeline.normalizers
        self._splitters = vocabulary.pipeline.splitters

    def death(self, whole: str, continues: bool) -> Death | None:
        """`continues` asks for something before the text, as WordPiece's ## does."""
        if any(always_cuts(whole, continues) for always_cuts in self._cutters):
            shown = ("a" if continues else "") + whole
            pieces = [readable(piece) for piece in self._pipeline.pre_tokens(shown)]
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
            gains_space = any(map(adds_space, self._splitters[index:]))
            # Before Metaspace runs, a space in a token may have been a space or the mark itself.
            spaces = {mark, " "} if "Metaspace" in kinds[index:] else {mark}
            if cuts := self._stage_test(stage):
                yield _in_every_form(cuts, spaces, gains_space)
            if stage.get("type") == "ByteLevel":
                return  # later stages see stand-ins for bytes

    def _stage_test(self, stage: Mapping[str, Any]) -> Callable[[str, bool], bool] | None:
        kind = stage.get("type")
        if kind == "Metaspace" and stage.get("split", True):
            mark = self._alphabet.space

            def holds_a_space(text: str, continues: bool) -> bool:
                inner = text if continues else text[1:]  # a word may start with one
                return mark in inner.replace(" ", mark)

            return holds_a_space
        if kind == "ByteLevel" and stage.get("use_regex", True):
            return _pattern_test(GPT2, "Isolated", False)
        if kind == "Split" and "Regex" in stage["pattern"]:
            return _pattern_test(stage["pattern"]["Regex"], stage["behavior"], stage["invert"])
        if kind in _LOCAL_SPLITTERS or (kind == "Split" and len(stage["pattern"]["String"]) == 1):
            pads = any(s.get("handle_chinese_chars") for s in self._normalizers[-1:])
            padding = {"type": "BertNormalizer", "clean_text": False, "handle_chinese_chars": True}
            padding |= {"strip_accents": False, "lowercase": False}
            split = Pipeline({"normalizer": padding if pads else None, "pre_tokenizer": stage})

            def always_cuts(text: str, continues: bool) -> bool:
                lefts = (*_KINDS_OF_CHARACTER, text[:1]) if continues else ("",)
                return all(split.spellings(left + text) != [left + text] for left in lefts)

            return always_cuts
        return None


def _in_every_form(
    cuts: Callable[[str, bool], bool], spaces: set[str], gains_space: bool
) -> Callable[[str, bool], bool]:
    def always_cuts(text: str, continues: bool) -> bool:
        text = text.removeprefix(" ") if gains_space and not continues else text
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
