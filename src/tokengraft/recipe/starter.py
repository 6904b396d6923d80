"""The text of the recipe that `init` writes."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tokengraft.recipe.source import Source


@dataclass(frozen=True)
class Starter:
    host: str
    pattern: str | None
    language: str
    scripts: Sequence[str]
    word_list: str | None  # the language's code in wordfreq
    corpus: Sequence[Source]
    keep_languages: Sequence[str]
    slots_on_offer: int
    tokens: int
    widening_pays: bool
    class_drops_widening: bool  # whether transformers would ignore the widened pattern

    def text(self) -> str:
        host = os.path.expanduser(self.host)
        lines = [
            "# See what this frees with `tokengraft plan`, and run it with `tokengraft adapt`.",
            "version: 1",
            f"host: {_quoted(os.path.abspath(host) if os.path.exists(host) else self.host)}",
        ]
        if self.pattern:
            lines.append(f"pattern: {_quoted(self.pattern)}")
        name = Path(self.host.partition("@")[0]).stem or "host"
        lines += [
            "",
            *self._prune(),
            "",
            *self._donors(),
            "",
            "# evaluate:  # held-out text, reported before and after",
            "#   - files: eval/*.txt",
            "",
            f"output: {_quoted(f'out/{name}-{self.language}')}",
        ]
        return "\n".join(lines) + "\n"

    def _prune(self) -> list[str]:
        kept = ", ".join(map(_quoted, self.keep_languages))
        return [
            f"prune:  # {self.slots_on_offer:,} tokens may go; only as many go as the donors need",
            "  least_harm: true  # first what costs other languages and code least",
            f"  keep_languages: [{kept}]  # no token goes that their word lists use",
            "  # max_change_percent: 3  # no language gets longer than that, by the estimate",
            "  # reserved: true  # spend placeholders such as <unused7> first",
            "  # Rare words and code may get other ids. If every English id must stay, spare all",
            "  # of Latin; the other scripts then pay far more:",
            f"  # spare: [{', '.join(dict.fromkeys(['Latin', *self.scripts]))}]",
        ]

    def _donors(self) -> Iterator[str]:
        yield "donors:"
        yield f"  - scripts: [{', '.join(self.scripts)}]"
        yield f"    tokens: {self.tokens}"
        yield "    corpus:"
        for source in self.corpus:
            yield from _source_lines(source, indent=6)
        if self.word_list:
            yield f"      - wordfreq: {_quoted(self.word_list)}  # a word list; add your own text"
            if not self.corpus:
                yield "      # - files: data/*.txt.gz"
            elif not any(source.share for source in self.corpus):
                yield "        share: 0.5"
        if self.widening_pays:
            yield "    # The host cuts these words at their vowel signs, which caps any gain."
            yield "    # `widen` lets them through, but llama.cpp and vocab.json cannot hold it."
            if self.class_drops_widening:
                yield "    # For this model type transformers 5 drops it too, so it is off."
                yield "    # widen: true"
            else:
                yield "    widen: true"
        if "Latin" in self.scripts and self.word_list != "en":
            yield "    guard:  # text whose encoding must not change"
            yield "      - wordfreq: en"


def _source_lines(source: Source, indent: int) -> Iterator[str]:
    """A source with all its options, as an entry of a YAML list."""
    bullet = "- "
    for key, value in source.model_dump(mode="json", exclude_defaults=True).items():
        if isinstance(value, list):
            value = _quoted(value[0]) if len(value) == 1 else f"[{', '.join(map(_quoted, value))}]"
        else:
            value = _quoted(value) if isinstance(value, str) else json.dumps(value)
        yield f"{' ' * indent}{bullet}{key}: {value}"
        bullet = "  "


def _quoted(text: str) -> str:
    is_plain = text.replace("/", "").replace("-", "").replace("_", "").replace(".", "").isalnum()
    if is_plain and text.lower() not in ("no", "null"):
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())
