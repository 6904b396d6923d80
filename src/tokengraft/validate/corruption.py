"""Added tokens that corrupt text. Each finding has a witness, which the engine confirms."""

from collections.abc import Mapping
from typing import Any

from tokengraft.results import Finding
from tokengraft.validate.deaths import quoted, token_finding
from tokengraft.vocab import Engine, Vocabulary

CORRUPTS = "corrupts-text"


def corrupting_tokens(vocabulary: Vocabulary, engine: Engine) -> list[Finding]:
    """Those with which some text comes back worse from a round trip than it does without."""
    if engine.tokenizer.decoder is None:
        return []
    ids = vocabulary.all_ids
    trials = [(ids[a["content"]], text) for a in vocabulary.added_tokens for text in _texts(a)]
    encodings = engine.encode([text for _, text in trials])
    added = vocabulary.special_ids - {vocabulary.unknown_id}
    plain = engine.cutting_by(engine.tokenizer.pre_tokenizer)
    found: dict[int, Finding] = {}
    for (token, text), its, back in zip(trials, encodings, engine.decode(encodings), strict=True):
        if back == text or token in found or added.intersection(its) != {token}:
            continue
        if _is_worse(text, back, *plain.decode(plain.encode([text]))):
            evidence = f"with this added token, {quoted(text)} comes back as {quoted(back)}"
            found[token] = token_finding(vocabulary, token, "structure", CORRUPTS, evidence)
    return [found[token] for token in sorted(found)]


def _texts(added: Mapping[str, Any]) -> list[str]:
    """A marker such as <s> may change the spacing around it. A word, or a part of one, may not."""
    content = added["content"]
    ends = content.strip()[:1] + content.strip()[-1:]
    if added.get("special") or not any(map(str.isalnum, ends)):
        return [content]
    return [content, f"a {content} a", content + content[-1], content[0] + content]


def _is_worse(text: str, back: str, otherwise: str) -> bool:
    # Where the text is lost anyway, as to an unknown token, its words can still be cut or glued.
    keeps_words = len(otherwise.split()) == len(text.split())
    return otherwise == text or (keeps_words and len(back.split()) != len(text.split()))
