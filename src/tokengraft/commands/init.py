"""`init`: a commented recipe for a host and a language, which runs as it is."""

import os
from collections.abc import Sequence
from pathlib import Path

from tokengraft.corpus.mixture import CorpusReader
from tokengraft.corpus.resources import Resources
from tokengraft.corpus.sources import source_paths
from tokengraft.errors import InputError
from tokengraft.files import OutputFile, user_path
from tokengraft.formats.loading import load_tokenizer, tokenizer_paths
from tokengraft.inputs.host_and_rules import read_survey, read_widening
from tokengraft.inputs.sampling import sample_words
from tokengraft.progress import Progress
from tokengraft.recipe import Source, load_recipe, parse_sources
from tokengraft.recipe.starter import Starter
from tokengraft.recipe.values import listed
from tokengraft.surgery.budget import slots_wanted
from tokengraft.surgery.host import check_adaptable
from tokengraft.surgery.word_cuts import widening_pays
from tokengraft.words.wordfreq_lists import scripts_and_list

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
    scripts, word_list = scripts_and_list(language)
    sources = parse_sources(corpus)
    if any(source.texts for source in sources):
        raise InputError("A recipe names its text. Give files or a data set, or use `graft`.")
    if not (sources or word_list):
        raise InputError(
            f"wordfreq has no word list for '{language}'. Name some text with --corpus FILES."
        )
    loaded = load_tokenizer(host, pattern)
    kept = ",".join(listed(keep_languages)).replace(",", " ").split()
    donor = {
        "scripts": scripts,
        "tokens": 1 if tokens is None else tokens,
        "corpus": sources or [Source(wordfreq=word_list)],
    }
    prune = {"least_harm": True, "keep_languages": kept}
    recipe = load_recipe({"host": host, "pattern": pattern, "prune": prune, "donors": [donor]})
    check_adaptable(loaded.name, loaded.vocabulary, recipe)
    reader = CorpusReader(Resources(), progress or Progress())
    for source in sources:
        if not len(sample_words(recipe.donors[0].model_copy(update={"corpus": (source,)}), reader)):
            raise InputError(f"{source.label} holds no text. Name a source with some.")
    offer = read_survey(recipe, loaded, read_widening(recipe, loaded, reader), reader)[0].offer
    slots_wanted(recipe, offer)

    suggested = min(len(loaded.vocabulary) / 6, offer.slots * _SHARE_OF_OFFER, _MOST_TOKENS)
    cuts_words = "Latin" not in scripts and widening_pays(
        loaded.vocabulary.pipeline, recipe.donors[0], sample_words(recipe.donors[0], reader)
    )
    text = Starter(
        host=str(host),
        pattern=pattern,
        language=language,
        scripts=scripts,
        word_list=word_list,
        corpus=sources,
        keep_languages=recipe.prune.keep_languages,
        slots_on_offer=offer.slots,
        tokens=tokens or _rounded(suggested),
        widening_pays=cuts_words,
        class_drops_widening=loaded.side_files.json("config.json").get("model_type")
        in _FORCING_THEIR_CLASS,
    ).text()
    if output:
        inputs = source_paths(sources) + tokenizer_paths(loaded)
        OutputFile(user_path(output), "init", inputs, force, recorded=False).write(text.encode())
    return text


def _rounded(count: float) -> int:
    step = 1000 if count >= 5000 else 100 if count >= 500 else 1
    return max(int(count) // step * step, 1)
