"""`init`: a commented recipe for a host and a language, which runs as it is."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tokengraft.commands.shared.inputs import source_paths, tokenizer_paths
from tokengraft.errors import InputError
from tokengraft.files import OutputFile
from tokengraft.formats.loading import load_tokenizer
from tokengraft.prune import make_offer
from tokengraft.recipe import Prune, parse_sources
from tokengraft.unicode.scripts import main_script, resolve_script
from tokengraft.words.forms import LIST_CODES

_KEPT_SHARE = 0.2
_LEAST_SCRIPT_TOKENS = 200
_MOST_TOKENS = 32_000
_ALWAYS_WHOLE = ("Latin", "Greek", "Cyrillic")  # most users' code, maths and neighbours


def init(
    host: str | Path,
    language: str,
    output: str | Path | None = None,
    *,
    corpus: Sequence[str | Path] = (),
    pattern: str | None = None,
    force: bool = False,
) -> str:
    """A starter recipe as text, also written to `output` if that is given and does not exist."""
    scripts, has_list = _scripts_of(language)
    sources = parse_sources(list(corpus))
    files = [file for source in sources for file in source.files]
    if not (files or has_list):
        raise InputError(
            f"wordfreq has no word list for '{language}'. Name some text with --corpus FILES."
        )
    loaded = load_tokenizer(host, pattern)
    vocabulary, inputs = loaded.vocabulary, source_paths(sources) + tokenizer_paths(loaded)

    def offered(rules: Prune) -> list[int]:
        protected = np.zeros(len(vocabulary), dtype=bool)
        return make_offer(vocabulary, rules, frozenset(scripts), protected).order

    names, counts = np.unique([min(s) for s in vocabulary.scripts if s], return_counts=True)
    spared = [str(n) for n, c in zip(names, counts, strict=True) if c >= _LEAST_SCRIPT_TOKENS]
    keep = {name: _KEPT_SHARE for name in spared if name not in (*scripts, *_ALWAYS_WHOLE)}
    by_script = [main_script(vocabulary.scripts[t]) for t in offered(Prune(keep=keep))]
    tokens = _rounded(min(len(by_script) * 0.9, _MOST_TOKENS))
    lines = [f"host: {_quoted(os.path.abspath(host) if os.path.exists(host) else host)}"]
    lines += [f"pattern: {_quoted(pattern)}"] if pattern else []
    lines += ["", "prune:  # what may go; only as much goes as the donors need"]
    if tokens >= len(vocabulary) // 25:
        lines.append(
            "  keep:  # least share of each script's tokens that stays; delete what you need"
        )
        lines += [
            f"    {name}: {_KEPT_SHARE}  # frees up to {by_script.count(name):,}" for name in keep
        ]
        lines.append("  # tail: 2000  # and up to this many of the rarest tokens of any other kind")
    else:
        tokens = _rounded(min(len(vocabulary) / 6, len(offered(Prune(tail=len(vocabulary)))) / 3))
        lines.append(f"  tail: {tokens}  # the rarest tokens; this host has few of other scripts")
    lines += ["  # protect: [' Kyiv']  # tokens that must stay", "", "donors:"]
    lines += [f"  - scripts: [{', '.join(scripts)}]", f"    tokens: {tokens}", "    corpus:"]
    lines += [f"      - files: {_quoted(file)}" for file in files]
    if has_list:
        lines.append(
            f"      - wordfreq: {_quoted(has_list)}  # a word list; text of your own adds to it"
        )
        lines.append("        share: 0.5" if files else "      # - files: data/*.txt.gz")
    if "Latin" in scripts and has_list != "en":
        lines += ["    guard:  # text whose encoding must not change", "      - wordfreq: en"]
    name = Path(str(host).partition("@")[0]).stem or "host"
    lines += [
        "",
        "# evaluate:  # held-out text, reported before and after",
        "#   - files: eval/*.txt",
    ]
    lines += ["", f"output: {_quoted(f'out/{name}-{language}')}"]
    header = "# See what this frees with `tokengraft plan`, and run it with `tokengraft adapt`."
    text = "\n".join([header, "version: 1", *lines, ""])
    if output:
        OutputFile(Path(output), "init", inputs, force, recorded=False).write(text.encode())
    return text


def _rounded(count: float) -> int:
    step = 1000 if count >= 5000 else 100 if count >= 500 else 1
    return max(int(count) // step * step, 1)


def _quoted(value: object) -> str:
    text = str(value)
    plain = text.replace("/", "").replace("-", "").replace("_", "").replace(".", "").isalnum()
    return (
        text
        if plain and text.lower() not in ("no", "null")
        else json.dumps(text, ensure_ascii=False)
    )


def _scripts_of(language: str) -> tuple[tuple[str, ...], str | None]:
    """A language's scripts, and the code of its wordfreq list if that is in those scripts."""
    import langcodes
    import wordfreq
    from wordfreq.language_info import get_language_info

    tag = langcodes.Language.get(language) if langcodes.tag_is_valid(language) else None
    if tag is None or not tag.language:
        raise InputError(f"'{language}' is not a language code. Use one such as uk, hi or sr-Latn.")
    script = tag.maximize().script or "Latn"
    code = LIST_CODES.get(tag.language, tag.language)
    listed = code in wordfreq.available_languages()
    if listed and code not in ("zh", "ja", "ko"):
        listed = get_language_info(code)["script"] == script
    return resolve_script(script), code if listed else None
