"""Whether another runtime encodes text as the engine does."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from tokengraft.errors import CheckError
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.formats.merge_order import in_merge_order
from tokengraft.measure.probe import PROBE
from tokengraft.unicode.display import visible
from tokengraft.vocab import Engine, Unigram

_SAMPLED_TOKENS = 20_000
_CAPITAL_AFTER_OTHER_LETTER = re.compile(r"[^\x00-\x7f][A-Z]")  # llama.cpp knows case in ASCII only


def sample_texts(
    loaded: LoadedTokenizer, lines: list[str], normalized_only: bool, finds_added: bool = False
) -> list[str]:
    """The probe, the user's text, and the tokens' own: a spread of all, and every unbuilt one.

    Text with an added token is left out, unless the runtime finds those that are not special.
    """
    vocabulary = loaded.vocabulary
    order = in_merge_order(vocabulary)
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
        texts = [text for text in texts if not _CAPITAL_AFTER_OTHER_LETTER.search(text)]
    specials = set(vocabulary.special_ids - {vocabulary.unknown_id})
    if finds_added:
        added = {a["id"]: a["content"] for a in vocabulary.added_tokens if not a.get("special")}
        specials -= added.keys()
        texts += [f"a{token}a {token} a" for token in added.values()][:_SAMPLED_TOKENS]
    texts += lines
    marked = [not specials.isdisjoint(ids) for ids in loaded.engine.iterate(texts)]
    return [*probe, *(text for text, special in zip(texts, marked, strict=True) if not special)]


def differing(
    expected: Sequence[list[int]], found: Sequence[list[int]], is_unigram: bool
) -> list[int]:
    """The rows that differ. Unigram pieces in another order score the same; rounding picks one."""
    return [
        row
        for row, (ours, theirs) in enumerate(zip(expected, found, strict=True))
        if ours != theirs and not (is_unigram and sorted(ours) == sorted(theirs))
    ]


def difference(engine: Engine, runtime: str, ours: list[int], theirs: list[int]) -> str:
    """The tokens around the place where two encodings part."""
    at = next(i for i, (a, b) in enumerate(zip_longest(ours, theirs)) if a != b)
    shown = [
        " | ".join(
            visible(engine.tokenizer.id_to_token(i) or str(i)) for i in ids[max(at - 2, 0) : at + 4]
        )
        for ids in (theirs, ours)
    ]
    return f"{runtime} gives [{shown[0]}] where tokenizers gives [{shown[1]}]"


def check_same_ids(
    loaded: LoadedTokenizer, runtime: str, expected: list[list[int]], found: list[list[int]]
) -> None:
    if rows := differing(expected, found, isinstance(loaded.vocabulary, Unigram)):
        shown = difference(loaded.engine, runtime, expected[rows[0]], found[rows[0]])
        raise CheckError(
            f"The export is not exact, so it was not kept: {shown}. Use tokenizer.json with this "
            "tokenizer."
        )
