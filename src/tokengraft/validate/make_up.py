"""What a vocabulary is made of, and which of its tokens a model is better off without."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import unicodedataplus as ucd

from tokengraft.results import Coverage, ScriptShare
from tokengraft.unicode.scripts import main_script
from tokengraft.vocab import Engine, Vocabulary

_MISSING_SHOWN = 50
LONG_CHARACTERS = 40
_GLUED_DIGITS = re.compile(r"\d{4}|\d[^\W\d_]|[^\W\d_]\d")
_SUSPECT = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd\U000f0000-\U0010ffff]")
# UTF-8 that was once read as Latin-1 or Windows-1252.
_MOJIBAKE = re.compile("[\xc2\xc3\xd0\xd1][\xa0-\xbf]|\xe2\u20ac")
_WRITTEN_TOGETHER = frozenset({"Han", "Hiragana", "Katakana", "Hangul", "Bopomofo"})


def script_shares(vocabulary: Vocabulary, real_ids: Sequence[int]) -> list[ScriptShare]:
    """Ids follow frequency in training, so where a script's tokens sit shows the training mix."""
    scripts, by_script = vocabulary.scripts, defaultdict[str, list[int]](list)
    main_of = {each: main_script(each) for each in set(scripts)}
    for token in vocabulary.all_ids.values():
        by_script[main_of[scripts[token]]].append(real_ids[token])
    shares = [
        ScriptShare(
            script,
            len(ids),
            round(len(ids) / len(vocabulary.all_ids), 5),
            int(np.median(ids)),
            np.histogram(ids, bins=10, range=(0, real_ids[-1] + 1))[0].tolist(),
        )
        for script, ids in by_script.items()
    ]
    return sorted(shares, key=lambda share: (-share.tokens, share.script))


def uncomposable(vocabulary: Vocabulary) -> list[int]:
    """Tokens of several characters, or bytes, that no two other tokens spell."""
    known = set(vocabulary.texts)
    lengths = {len(text) for text in known if text}
    marks_start = bool(vocabulary.alphabet.continuation)
    found = []
    for token in np.flatnonzero(vocabulary.graph.ranks < 0).tolist():
        text = vocabulary.texts[token]
        if not text or token in vocabulary.reserved:
            continue
        core = text.removeprefix(b" ") if marks_start else text
        units = len(core) if vocabulary.alphabet.byte_level else len(core.decode())
        cuts = (i for i in range(1, len(text)) if i in lengths and len(text) - i in lengths)
        if units > 1 and not any(text[:i] in known and text[i:] in known for i in cuts):
            found.append(token)
    return found


def coverage(name: str, entries: Sequence[str], vocabulary: Vocabulary, engine: Engine) -> Coverage:
    """An entry is one token when it is so either after a space or with none before it."""

    def is_single(ids: list[int]) -> bool:
        tokens = [i for i in ids if not (vocabulary.texts[i] or b"?").isspace()]
        return len(tokens) == 1 and tokens[0] != vocabulary.unknown_id

    forms = (engine.encode([lead + entry for entry in entries]) for lead in ("", " ", "\n"))
    missing = [e for e, *each in zip(entries, *forms, strict=True) if not any(map(is_single, each))]
    single = len(entries) - len(missing)
    return Coverage(
        name, len(entries), single, round(single / len(entries), 4), missing[:_MISSING_SHOWN]
    )


def token_defects(vocabulary: Vocabulary) -> Iterator[tuple[int, str, str]]:
    """The id, reason and evidence of each defect."""
    reserved = vocabulary.reserved
    for token, (spelled, scripts) in enumerate(
        zip(vocabulary.texts, vocabulary.scripts, strict=True)
    ):
        if not spelled or token in reserved:
            continue
        if len(spelled) <= LONG_CHARACTERS and spelled.lstrip().isalpha():
            continue  # most tokens are plain ASCII words, in which there is nothing to find
        text = spelled.decode(errors="ignore")
        if len(text) > LONG_CHARACTERS and not text.isspace():
            yield token, "very-long", f"{len(text)} characters"
        if len(scripts) > 1 and not scripts <= _WRITTEN_TOGETHER:
            yield token, "junk", f"it mixes {' and '.join(sorted(scripts))}"
        elif len(text) > 1 and (found := _SUSPECT.search(text)):
            kind = {"Cc": "control", "Co": "private-use"}.get(ucd.category(found[0]), "replacement")
            yield token, "junk", f"it holds the {kind} character U+{ord(found[0]):04X}"
        elif not text.isascii() and _MOJIBAKE.search(text):
            yield token, "junk", "it looks like UTF-8 that was read in another encoding"
        if _GLUED_DIGITS.search(text):
            yield token, "glued-digits", "it joins digits to letters, or more than three digits"
