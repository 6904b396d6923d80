"""`init`: a commented recipe for a host and some languages, which runs as it is."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokengraft.corpus.mixture import CorpusReader
from tokengraft.corpus.resources import Resources
from tokengraft.corpus.sources import source_paths
from tokengraft.errors import InputError
from tokengraft.files import OutputFile, user_path
from tokengraft.formats.loading import tokenizer_paths
from tokengraft.inputs.host_and_rules import drops_widening
from tokengraft.inputs.languages import SHORT_LIST
from tokengraft.inputs.recipe_inputs import RecipeInputs, read_recipe_inputs
from tokengraft.inputs.sampling import sample_words
from tokengraft.progress import Progress
from tokengraft.recipe import Recipe, Source, load_recipe, parse_sources
from tokengraft.recipe.languages import Language, split_codes
from tokengraft.recipe.one_line import FilesByLanguage, language_keys
from tokengraft.recipe.starter import Starter
from tokengraft.recipe.values import listed
from tokengraft.surgery.word_cuts import widening_pays
from tokengraft.words.wordfreq_lists import list_for

_BYTES_FOR_THE_CURVE = 50_000_000  # of each source


def init(
    host: str | Path,
    language: Sequence[str] | str = (),
    output: str | Path | None = None,
    *,
    languages: Sequence[Any] | str = (),
    corpus: FilesByLanguage = (),
    parallel: FilesByLanguage = (),
    keep_languages: Sequence[str] | str = ("en",),
    tokens: int | None = None,
    runtimes: Sequence[str] = (),
    pattern: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> str:
    """A starter recipe as text, also written to `output` if that is given and does not exist.

    One `language` gives a recipe with a donor, whose every key can be tuned. Several, or
    `languages`, give one with that key.
    """
    if not isinstance(host, str | os.PathLike):
        raise InputError("A recipe names its host. Give a path or a hub name, or use `graft`.")
    codes = split_codes(",".join(listed(language)))
    if not (codes or languages):
        raise InputError("Name a language, as in --language uk, or several: --languages pl,cs.")
    as_donor = len(codes) == 1 and not (languages or parallel)
    if as_donor and not _names_its_language(corpus, codes[0]):
        corpus = {codes[0]: parse_sources(list(listed(corpus)))}
    kept = split_codes(",".join(listed(keep_languages)))
    recipe = load_recipe(
        {
            "host": host,
            "pattern": pattern,
            "prune": {"least_harm": True, "keep_languages": kept},
            "tokens": tokens,
            "runtimes": runtimes,
            **language_keys([*codes, *listed(languages)], corpus, parallel),
        }
    )
    if not recipe.is_all_on_disk:
        raise InputError("A recipe names its text. Give files or a data set, or use `graft`.")
    reader = CorpusReader(Resources(), progress or Progress())
    inputs = read_recipe_inputs(_for_the_curve(recipe, as_donor), reader, None, budget_only=True)
    text = _starter(str(host), recipe, inputs, reader, as_donor).text()
    if output:
        read = source_paths(recipe.sources) + tokenizer_paths(inputs.host)
        OutputFile(user_path(output), "init", read, force, recorded=False).write(text.encode())
    return text


def _names_its_language(corpus: FilesByLanguage, code: str) -> bool:
    return isinstance(corpus, dict) or any(str(s).startswith(f"{code}=") for s in listed(corpus))


def _for_the_curve(recipe: Recipe, adds_word_list: bool) -> Recipe:
    """The recipe with only as much of each corpus as it takes to see where the gain flattens."""

    def shortened(source: Source) -> Source:
        if source.kind not in ("files", "dataset"):
            return source
        limit = min(source.limit or _BYTES_FOR_THE_CURVE, _BYTES_FOR_THE_CURVE)
        return source.model_copy(update={"limit": limit})

    def with_less_text(entry: Language) -> Language:
        corpus = list(map(shortened, entry.corpus))
        word_list = list_for(entry.written)
        if adds_word_list and word_list and corpus and not any(s.share for s in corpus):
            corpus.append(Source(wordfreq=word_list, min_frequency=SHORT_LIST, share=0.5))
        return entry.model_copy(update={"corpus": tuple(corpus)})

    return recipe.model_copy(update={"languages": tuple(map(with_less_text, recipe.languages))})


def _starter(
    host: str, recipe: Recipe, inputs: RecipeInputs, reader: CorpusReader, as_donor: bool
) -> Starter:
    donor, pipeline = inputs.surveyed.recipe.donors[-1], inputs.host.vocabulary.pipeline
    cuts_words = any(widening_pays(pipeline, p, sample_words(p, reader)) for p in donor.parts)
    return Starter(
        host=host,
        recipe=recipe,
        as_donor=as_donor,
        word_list=list_for(recipe.languages[0].written),
        slots_on_offer=inputs.surveyed.offer.slots,
        tokens=recipe.tokens or donor.tokens or 1,
        why_so_many=inputs.budget.sentence if inputs.budget else "",
        widening_pays=cuts_words or bool(inputs.surveyed.host.widened),
        class_drops_widening=drops_widening(inputs.host),
    )
