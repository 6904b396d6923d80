"""The resolved recipe that an output carries: it runs again as it is, and says what was used."""

import os
import platform
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import unicodedataplus
import yaml

from tokengraft.corpus.mixture import CorpusReader
from tokengraft.recipe import Recipe, Source
from tokengraft.recipe.paths import expand_all

_PACKAGES = ("tokengraft", "tokenizers", "wordfreq", "pyarrow", "numba")


def _sources(recipe: Recipe) -> Iterator[Source]:
    yield from (*recipe.evaluate, *recipe.prune.protect_text)
    yield from (source for donor in recipe.donors for source in (*donor.corpus, *donor.guard))
    yield from recipe.heal.corpus if recipe.heal else ()


def input_paths(recipe: Recipe) -> list[Path]:
    """Every local file and folder that a recipe reads."""
    patterns = [p for s in _sources(recipe) for p in (*s.files, *s.frequencies, *s.counts)]
    patterns += [pattern for donor in recipe.donors for pattern in donor.words]
    names = [recipe.host, recipe.model, *(donor.tokenizer for donor in recipe.donors)]
    names += [source.dataset for source in _sources(recipe)]
    return expand_all(patterns) + [Path(name) for name in names if name and os.path.exists(name)]


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"


def resolved_recipe(recipe: Recipe, output: Path, reader: CorpusReader) -> str:
    reader.files([pattern for source in recipe.evaluate for pattern in source.files])
    data = {
        "version": recipe.version,
        **recipe.model_dump(mode="json", exclude_defaults=True),
        "memory": recipe.memory,
        "output": str(output),
    }
    for written, donor in zip(data["donors"], recipe.donors, strict=True):
        written |= {"method": donor.method} if donor.corpus else {}
    versions = {package: _version(package) for package in _PACKAGES}
    versions |= {"python": platform.python_version(), "unicode": unicodedataplus.unidata_version}
    data["provenance"] = {"versions": versions, "sha256": reader.inputs.hashes}
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=1000)
