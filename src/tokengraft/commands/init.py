"""`init`: a commented recipe for a host and a language, which runs as it is."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokengraft.commands.shared.inputs import source_paths, tokenizer_paths
from tokengraft.commands.shared.reading import read_survey, read_widening
from tokengraft.commands.shared.tasting import taste
from tokengraft.corpus.mixture import CorpusReader
from tokengraft.corpus.resources import Resources
from tokengraft.errors import InputError
from tokengraft.files import OutputFile
from tokengraft.formats.loading import load_tokenizer
from tokengraft.progress import Progress
from tokengraft.recipe import Source, load_recipe, parse_sources
from tokengraft.recipe.values import listed
from tokengraft.surgery.budget import slots_wanted
from tokengraft.surgery.host import check_host
from tokengraft.surgery.widening import widening_pays
from tokengraft.unicode.scripts import resolve_script
from tokengraft.words.wordfreq_lists import list_for

_FORCING_THEIR_CLASS = ("qwen2", "qwen3_5")
_MOST_TOKENS = 32_000
_SHARE_OF_OFFER = 0.6  # the last of an offer is dear


def init(
    host: str | Path,
    language: str,
    output: str | Path | None = None,
    *,
    corpus: Sequence[str | Path] = (),
    keep_languages: Sequence[str] | str = ("en",),
    tokens: int | None = None,
    pattern: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> str:
    """A starter recipe as text, also written to `output` if that is given and does not exist."""
    if not isinstance(host, str | os.PathLike):
        raise InputError("A recipe names its host. Give a path or a hub name, or use `graft`.")
    scripts, has_list = _scripts_of(language)
    sources = parse_sources(list(corpus))
    files = [file for source in sources for file in source.files]
    if not (files or has_list):
        raise InputError(
            f"wordfreq has no word list for '{language}'. Name some text with --corpus FILES."
        )
    loaded = load_tokenizer(host, pattern)
    vocabulary, inputs = loaded.vocabulary, source_paths(sources) + tokenizer_paths(loaded)

    rules = {
        "least_harm": True,
        "keep_languages": ",".join(listed(keep_languages)).replace(",", " ").split(),
    }
    draft: dict[str, Any] = {"host": host, "pattern": pattern, "prune": rules}
    draft["donors"] = [
        {"scripts": scripts, "tokens": 1 if tokens is None else tokens, "corpus": {"text": "-"}}
    ]
    recipe = load_recipe(draft)
    check_host(loaded.name, vocabulary, recipe)
    reader = CorpusReader(Resources(), progress or Progress())
    offer = read_survey(recipe, loaded, read_widening(recipe, loaded, reader), reader)[0].offer
    slots_wanted(recipe, offer)
    tokens = tokens or _rounded(
        min(len(vocabulary) / 6, offer.slots * _SHARE_OF_OFFER, _MOST_TOKENS)
    )

    lines = [f"host: {_quoted(os.path.abspath(host) if os.path.exists(host) else host)}"]
    lines += [f"pattern: {_quoted(pattern)}"] if pattern else []
    kept = ", ".join(map(_quoted, recipe.prune.keep_languages))
    lines += [
        "",
        f"prune:  # what may go, {offer.slots:,} tokens here; only as much goes as the donors need",
        "  least_harm: true  # first what costs other languages and code least",
        f"  keep_languages: [{kept}]  # no token goes that their word lists use",
        "  # max_change_percent: 3  # no language pays more, by the estimate",
        "  # reserved: true  # spend placeholders such as <unused7> first",
        "  # Rare words and code may get other ids. If every English id must stay, spare all",
        "  # of Latin; the other scripts then pay far more:",
        f"  # spare: [{', '.join(dict.fromkeys(['Latin', *scripts]))}]",
        "",
        "donors:",
    ]
    lines += [f"  - scripts: [{', '.join(scripts)}]", f"    tokens: {tokens}", "    corpus:"]
    lines += [f"      - files: {_quoted(file)}" for file in files]
    if has_list:
        lines.append(
            f"      - wordfreq: {_quoted(has_list)}  # a word list; text of your own adds to it"
        )
        lines.append("        share: 0.5" if files else "      # - files: data/*.txt.gz")
    sampled = recipe.donors[0].model_copy(
        update={"corpus": sources or (Source(wordfreq=has_list),)}
    )
    if "Latin" not in scripts and widening_pays(
        vocabulary.pipeline, sampled, taste(sampled, reader)
    ):
        forced = loaded.side_files.json("config.json").get("model_type") in _FORCING_THEIR_CLASS
        lines += [
            "    # The host cuts these words at their vowel signs, which caps any gain. Widening",
            "    # lets them through. The price: llama.cpp and vocab.json cannot hold the pattern.",
            *["    # For this model type transformers 5 drops it too, so it is off."] * forced,
            f"    {'# ' * forced}widen: true",
        ]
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

    tag = langcodes.Language.get(language) if langcodes.tag_is_valid(language) else None
    if tag is None or not tag.language:
        raise InputError(f"'{language}' is not a language code. Use one such as uk, hi or sr-Latn.")
    script = tag.maximize().script or "Latn"
    return resolve_script(script), list_for(tag.language, script)
