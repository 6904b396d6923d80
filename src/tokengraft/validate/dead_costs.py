"""Where a tokenizer's dead tokens lie, and what they cost in tokens of real text."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tokengraft.measure.compression import main_script_of
from tokengraft.measure.probe import PROBE
from tokengraft.measure.script_lines import SCRIPT_LINES, SELDOM_POINTED
from tokengraft.rechain import revive
from tokengraft.recipe.schema import HeldOut
from tokengraft.results import DeadCost, DeadShare, ScriptShare
from tokengraft.unicode.scripts import NO_SCRIPT, is_mark, main_script
from tokengraft.validate.deaths import OF_THE_MERGES, Death, Reason
from tokengraft.vocab import Engine, Guard, Vocabulary, widened

_WORTH_REPORTING = 0.5  # percent
_MOST_LINES = 1000


def dead_by_script(
    vocabulary: Vocabulary, deaths: Mapping[int, Death], shares: Sequence[ScriptShare]
) -> list[DeadShare]:
    """With the most dead tokens first."""
    dead = Counter(main_script(vocabulary.scripts[token]) for token in deaths)
    found = [DeadShare(s.script, s.tokens, dead[s.script]) for s in shares if dead[s.script]]
    return sorted(found, key=lambda share: -share.dead)


def dead_costs(
    vocabulary: Vocabulary, engine: Engine, deaths: Mapping[int, Death], held_out: Sequence[HeldOut]
) -> list[DeadCost]:
    """On the user's texts where there is one in a script, and else on the built-in lines."""
    texts: dict[str, list[tuple[str, Sequence[str]]]] = {}
    for text in held_out:
        script = main_script_of(text.lines) or NO_SCRIPT
        texts.setdefault(script, []).append((text.name, text.lines[:_MOST_LINES]))
    for script, lines in (
        SCRIPT_LINES | {"Latin": PROBE["English"] + SCRIPT_LINES["Latin"]}
    ).items():
        ordinary = [x for x in lines if script not in SELDOM_POINTED or not any(map(is_mark, x))]
        texts.setdefault(script, [("a few built-in lines", ordinary)])
    costs = [
        *_of_the_pattern(vocabulary, engine, deaths, texts),
        *_of_the_merges(vocabulary, deaths, texts),
    ]
    notable = [cost for cost in costs if cost.saving_percent >= _WORTH_REPORTING]
    return sorted(notable, key=lambda cost: -cost.saving_percent)


Texts = Mapping[str, Sequence[tuple[str, Sequence[str]]]]  # by script, each with its name


def _of_the_pattern(
    vocabulary: Vocabulary, engine: Engine, deaths: Mapping[int, Death], texts: Texts
) -> Iterator[DeadCost]:
    """Encode again, with a pattern that lets each script's words through."""
    if not vocabulary.alphabet.byte_level or vocabulary.alphabet.marks_words:
        return
    cut = [token for token, death in deaths.items() if death.reason == Reason.PRE_TOKENIZER]
    for script in sorted(_scripts_of(vocabulary, cut) & texts.keys() - {NO_SCRIPT}):
        wide = engine.cutting_by(
            widened(vocabulary.pipeline, [script], phrases=False).pre_tokenizer
        )
        for name, lines in texts[script]:
            before, after = (sum(map(len, each.iterate(lines))) for each in (engine, wide))
            yield DeadCost(script, "pre-tokenizer", name, _saving(before, after))


def _of_the_merges(
    vocabulary: Vocabulary, deaths: Mapping[int, Death], texts: Texts
) -> Iterator[DeadCost]:
    """Encode again, with the merges that `repair` would append."""
    missed = [token for token, death in deaths.items() if death.reason in OF_THE_MERGES]
    scripts = sorted(_scripts_of(vocabulary, missed) & texts.keys())
    if not (scripts and vocabulary.is_plain_bpe):
        return
    pre_tokens = {
        (script, name): vocabulary.pipeline.pre_token_rows(lines)
        for script in scripts
        for name, lines in texts[script]
    }
    everything = b"".join(rows.values.tobytes() for rows in pre_tokens.values())
    occurring = [token for token in missed if (vocabulary.texts[token] or b"") in everything]
    if not occurring:
        return
    slots = sum(len(vocabulary.texts[token] or b"") for token in occurring)
    mended = revive(vocabulary, occurring, slots, lambda _: True, Guard(vocabulary)).vocabulary
    segmenters = vocabulary.segmenter(), mended.segmenter()
    for (script, name), rows in pre_tokens.items():
        before, after = (len(segment(rows).values) for segment in segmenters)
        yield DeadCost(script, "merges", name, _saving(before, after))


def _scripts_of(vocabulary: Vocabulary, tokens: Sequence[int]) -> set[str]:
    return {main_script(vocabulary.scripts[token]) for token in tokens}


def _saving(before: int, after: int) -> float:
    return round(100 * (1 - after / before), 1) if before else 0.0
