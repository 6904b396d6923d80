"""Whether another runtime encodes text as the engine does."""

from tokengraft.errors import CheckError
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.formats.priorities import by_priority
from tokengraft.measure.probe import PROBE
from tokengraft.unicode.display import visible
from tokengraft.vocab import Unigram

_SAMPLED_TOKENS = 20_000


def sample_texts(loaded: LoadedTokenizer, lines: list[str], normalized_only: bool) -> list[str]:
    """The probe, the user's text, and the tokens' own: a spread of all, and every unbuilt one."""
    vocabulary = loaded.vocabulary
    order = by_priority(vocabulary)
    tokens = [*order[:: -(len(order) // _SAMPLED_TOKENS + 1)], *vocabulary.unbuilt()]
    words = [(vocabulary.texts[t] or b"").decode(errors="ignore").strip() for t in tokens]
    pipeline = vocabulary.pipeline
    # Runtimes differ in how they cut and clean rare characters, on the untouched host too.
    plain = [w for w in words if w.isprintable() and len(pipeline.spellings(w)) == 1]
    texts = [
        f"a {word}"
        for word in plain
        if word.replace(" ", "").isalpha()
        and word in pipeline.normalize(word).replace(vocabulary.alphabet.space, " ")
    ]
    probe = [text for kind in PROBE.values() for text in kind]
    if normalized_only and vocabulary.alphabet.byte_level:
        lines = list(map(pipeline.normalize, lines))
    specials = vocabulary.special_ids - {vocabulary.unknown_id}
    texts += lines
    marked = [not specials.isdisjoint(ids) for ids in loaded.engine.iterate(texts)]
    return [*probe, *(text for text, special in zip(texts, marked, strict=True) if not special)]


def check_same_ids(
    loaded: LoadedTokenizer, runtime: str, expected: list[list[int]], found: list[list[int]]
) -> None:
    for ours, theirs in zip(expected, found, strict=True):
        # The same Unigram pieces in another order score the same, and rounding picks one.
        is_tie = isinstance(loaded.vocabulary, Unigram) and sorted(ours) == sorted(theirs)
        if ours != theirs and not is_tie:
            at = next(
                (i for i, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]),
                0,
            )
            shown = [
                " | ".join(
                    visible(loaded.vocabulary.spellings[i] or "")
                    if i < len(loaded.vocabulary)
                    else str(i)
                    for i in ids[max(at - 2, 0) : at + 4]
                )
                for ids in (theirs, ours)
            ]
            raise CheckError(
                f"The export is not exact, so it was not kept: {runtime} gives [{shown[0]}] where "
                f"tokenizers gives [{shown[1]}]. Use tokenizer.json with this tokenizer."
            )
