"""The local files that a command reads, which none of its outputs may replace."""

import os
from collections.abc import Iterable
from pathlib import Path

from tokengraft.files import expand_all
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.recipe import Recipe, Source


def source_paths(sources: Iterable[Source]) -> list[Path]:
    sources = list(sources)
    patterns = [p for s in sources for p in (*s.files, *s.frequencies, *s.counts)]
    return expand_all(patterns) + local_paths(source.dataset for source in sources)


def local_paths(names: Iterable[object]) -> list[Path]:
    """Those of the names that are on disk, and all that lies in them."""
    paths = (Path(name).expanduser() for name in names if isinstance(name, str | os.PathLike))
    return [each for path in paths if path.exists() for each in (path, *path.rglob("*"))]


def tokenizer_paths(*tokenizers: LoadedTokenizer) -> list[Path]:
    """A rank file's JSON counts too."""
    maps = [Path(f"{each.path}.json") for each in tokenizers if each.path]
    own = [path for each in tokenizers for path in (*each.input_paths, *each.files)]
    return own + list(filter(Path.exists, maps))


def recipe_paths(recipe: Recipe) -> list[Path]:
    names = [recipe.host, recipe.model, *(donor.tokenizer for donor in recipe.donors)]
    words = expand_all([pattern for donor in recipe.donors for pattern in donor.words])
    named = [Path(name) for name in names if isinstance(name, str) and os.path.exists(name)]
    return source_paths(recipe.sources) + words + named
