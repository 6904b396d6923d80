"""Widening for llama.cpp, which knows split patterns only by name.

One of its patterns takes the place of the host's. A host's merges seldom cross its old cuts, so
most other text keeps its ids. What does change is measured, and reported.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import unicodedataplus as ucd

from tokengraft.errors import InputError
from tokengraft.measure.compression import main_script_of, text_change
from tokengraft.measure.probe import PROBE
from tokengraft.measure.script_lines import SCRIPT_LINES
from tokengraft.recipe import Donor
from tokengraft.results import TextChange
from tokengraft.surgery.host import NamedPattern
from tokengraft.surgery.word_cuts import WORTH_WIDENING, Widened, cuts_inside_words, gain_limit
from tokengraft.validate.deaths import Reason
from tokengraft.validate.liveness import judge_tokens
from tokengraft.vocab import Engine, Pipeline, Vocabulary, split_patterns, with_patterns
from tokengraft.words.counts import WordCounts

_SOME_MARKS = 0.02  # per word


@dataclass(frozen=True)
class _Choice:
    name: str
    pipeline: Pipeline
    changes: list[TextChange]

    @property
    def cost(self) -> tuple[int, int]:
        return sum(c.tokens_after for c in self.changes), sum(c.lines_changed for c in self.changes)


def widen_by_name(
    host: Vocabulary,
    engine: Engine,
    samples: Sequence[tuple[Donor, WordCounts]],
    texts: Mapping[str, Sequence[str]],
) -> Widened:
    """`samples` has each donor with some of its words, and `texts` the user's held-out text."""
    pipeline, warnings, needy = host.pipeline, [], []
    for donor, sample in samples:
        is_misread = is_cut_otherwise_there(pipeline, sample)
        if is_misread and not donor.widen:
            raise InputError(
                f"llama.cpp cuts {donor.label} words at their marks under this host's split "
                "pattern, where tokenizers does not, so the new tokens would not work there. Add "
                "`widen: true`, which takes a pattern that both run alike, or remove `runtimes`."
            )
        if donor.widen and (is_misread or _gains(pipeline, donor, sample)):
            needy.append((donor, sample))
        elif donor.widen:
            why = "does not cut its words" if host.alphabet.byte_level else "is not byte-level"
            warnings.append(f"`widen` changes nothing for {donor.label}, since the host {why}.")
    if not needy:
        return Widened(pipeline, frozenset(), warnings)

    scripts = frozenset(script for donor, _ in needy for script in donor.scripts)
    others = {
        name: lines
        for name, lines in {**PROBE, **SCRIPT_LINES, **texts}.items()
        if main_script_of(lines) not in scripts
    }
    choices = [
        _Choice(name, candidate, _changes(engine, candidate, others))
        for name, candidate in _candidates(pipeline).items()
        if all(_lets_through(pipeline, candidate, donor, sample) for donor, sample in needy)
    ]
    if not choices:
        raise _refusal(pipeline, engine, *needy[0])
    best = min(choices, key=lambda choice: choice.cost)
    named = NamedPattern(
        name=best.name,
        changes=[change for change in best.changes if change.lines_changed],
        silenced=_silenced(host, engine, best.pipeline),
        whole_words=host.unbuilt() if host.looks_up_words else [],
    )
    return Widened(best.pipeline, scripts, warnings, named)


def is_cut_otherwise_there(pipeline: Pipeline, sample: WordCounts) -> bool:
    patterns = {stage.get("pattern", {}).get("Regex") for stage in pipeline.splitters}
    if patterns.isdisjoint(split_patterns.CUT_OTHERWISE_IN_LLAMA_CPP):
        return False
    words = zip(sample.chunks.to_pylist(), sample.weights.tolist(), strict=True)
    marks = sum(n for word, n in words if any(ucd.category(c)[0] == "M" for c in word))
    return marks > _SOME_MARKS * sample.total


def _gains(pipeline: Pipeline, donor: Donor, sample: WordCounts) -> bool:
    """Whether another pattern could let more through. For a few cuts it is not worth the change."""
    if not pipeline.alphabet.byte_level:
        return False
    if donor.phrases and not pipeline.keeps_together("a", " a"):
        return True
    return cuts_inside_words(pipeline, donor, sample) >= WORTH_WIDENING


def _candidates(pipeline: Pipeline) -> dict[str, Pipeline]:
    for stage in pipeline.splitters:
        if stage["type"] == "Metaspace" or stage.get("add_prefix_space"):
            return {}  # llama.cpp puts no space before a byte-level text
    named = split_patterns.KEEPING_MARKS.items()
    return {name: with_patterns(pipeline, patterns) for name, patterns in named}


def _lets_through(host: Pipeline, candidate: Pipeline, donor: Donor, sample: WordCounts) -> bool:
    if donor.phrases and not candidate.keeps_together("a", " a"):
        return False
    before, after = (cuts_inside_words(each, donor, sample) for each in (host, candidate))
    return after < WORTH_WIDENING or after < before / 2


def _changes(
    engine: Engine, pipeline: Pipeline, texts: Mapping[str, Sequence[str]]
) -> list[TextChange]:
    """What the pattern alone does to each text."""
    before = engine.cutting_by(engine.tokenizer.pre_tokenizer)
    after = engine.cutting_by(pipeline.pre_tokenizer)
    return [text_change(name, x, before.encode(x), after.encode(x)) for name, x in texts.items()]


def _silenced(host: Vocabulary, engine: Engine, pipeline: Pipeline) -> list[int]:
    """The tokens that the host produces, and that the new pattern always cuts apart."""
    cut_anew = host.pipeline.with_settings(pre_tokenizer=pipeline.settings["pre_tokenizer"])
    # A word in Latin letters, with or without its space, is whole under every one of the patterns.
    suspects = [
        token
        for token, text in enumerate(host.texts)
        if text and token not in host.reserved and not text.removeprefix(b" ").isalpha()
    ]
    recut = engine.cutting_by(pipeline.pre_tokenizer)
    deaths = judge_tokens(host.behind(cut_anew), recut, suspects, thorough=False).deaths
    cut = [token for token, death in deaths.items() if death.reason == Reason.PRE_TOKENIZER]
    return sorted(set(cut) - judge_tokens(host, engine, cut, thorough=False).deaths.keys())


def _refusal(pipeline: Pipeline, engine: Engine, donor: Donor, sample: WordCounts) -> InputError:
    if _candidates(pipeline):
        reason = f"none of the split patterns that it knows lets {donor.label} words through"
    else:
        reason = "this host puts a space before each text, which none of its split patterns does"
    per_word, percent = gain_limit(sample.as_lines(), pipeline, engine)
    return InputError(
        f"`widen` cannot be had in llama.cpp: {reason}. Without `widen`, this text cannot go below "
        f"{per_word:.2f} tokens per word, so the gain is at most {percent}%. Remove `widen`, or "
        "`runtimes`."
    )
