"""Cutting the chunks for which the shortcut in `pretokenize` would be wrong.

Those are chunks that may hold an added token, and all chunks where a pattern names single letters.
"""

import json
import re

from tokengraft.unicode.alphabet import FALLBACK_TOKENS
from tokengraft.vocab import split_patterns
from tokengraft.vocab.engine import parse_tokenizer
from tokengraft.vocab.pipeline import Pipeline
from tokengraft.vocab.widening import unwidened

_CLASSES = re.compile(r"\(\?i?:|\\p\{N\}\{1,3\}|\\[pP]\{\w+\}|\\[sSdDwWrntAz]| \{2,\}")
_CONTRACTIONS = re.compile(r"'(\[[a-zA-Z]+\]|[a-z])+")  # `pretokenize` handles these itself


def names_letters(pipeline: Pipeline) -> bool:
    """Whether a regular expression could tell two letters or two lengths of a word apart."""
    patterns = (s.get("pattern") or {} for s in (*pipeline.normalizers, *pipeline.splitters))
    sources = {unwidened(p["Regex"]) for p in patterns if "Regex" in p} - {
        *split_patterns.DEEPSEEK3
    }
    bare = (_CONTRACTIONS.sub("", _CLASSES.sub("", source)) for source in sources)
    return any(
        c.isalnum() or not (c.isascii() or c == pipeline.alphabet.space) for s in bare for c in s
    )


def marked_characters(pipeline: Pipeline) -> set[str]:
    """One character of each added token and of each longer text that a stage looks for."""
    patterns = (s.get("pattern") or {} for s in (*pipeline.normalizers, *pipeline.splitters))
    sought = [p["String"] for p in patterns if len(p.get("String", "")) > 1]
    sought += [added["content"] for added in pipeline.added_tokens]
    normal = (
        pipeline.normalize(a["content"]) for a in pipeline.added_tokens if a.get("normalized")
    )
    words = (
        "".join(text.replace(pipeline.alphabet.space, " ").split()) for text in (*sought, *normal)
    )
    # A sign is rarer than a letter, so fewer chunks take the slow way.
    return {min(word, key=str.isalnum) for word in words if word}


class ExactCutter:
    """The engine's whole front end, with a model that spells each pre-token in bytes."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._alphabet = pipeline.alphabet
        vocab = {name: byte for byte, name in enumerate(FALLBACK_TOKENS)}
        spec = {key: pipeline.settings.get(key) for key in ("normalizer", "pre_tokenizer")}
        spec["added_tokens"] = pipeline.added_tokens
        spec["model"] = {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": True}
        self._tokenizer = parse_tokenizer(json.dumps(spec).encode(), "the pipeline")

    def pre_tokens_in_line(self, chunk: str) -> list[bytes]:
        """Like the pipeline's, once the added tokens are taken out."""
        alphabet = self._alphabet
        context = "a" if chunk.startswith(" ") else ""  # a word for the chunk to follow
        encoding, words = self._tokenizer.encode(context + chunk), dict[int, bytearray]()
        for byte, word, span in zip(encoding.ids, encoding.word_ids, encoding.offsets, strict=True):
            if byte < 256 and span[0] >= len(context):
                words.setdefault(word, bytearray()).append(byte)
        return [alphabet.as_word(alphabet.plain_text(w.decode()) or b"") for w in words.values()]
