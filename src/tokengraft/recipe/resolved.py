"""The resolved recipe that an output carries. It runs again as it is, and says what was used."""

import platform
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import unicodedataplus
import yaml

from tokengraft.recipe.schema import Recipe

_PACKAGES = ("tokengraft", "tokenizers", "wordfreq", "gflanguages", "pyarrow", "numba")


def resolved_recipe(recipe: Recipe, output: Path, hashes: Mapping[str, str]) -> str:
    """The recipe as YAML, with absolute paths, the libraries' versions and its inputs' hashes."""
    data = {
        "version": recipe.version,
        **recipe.model_dump(mode="json", exclude_defaults=True),
        "memory": recipe.memory,
        "output": str(output),
    }
    for written, donor in zip(data.get("donors", ()), recipe.donors, strict=True):
        if donor.corpus:
            written["method"] = donor.method
    versions = {package: _version(package) for package in _PACKAGES}
    versions |= {"python": platform.python_version(), "unicode": unicodedataplus.unidata_version}
    data["provenance"] = {"versions": versions, "sha256": dict(hashes)}
    text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=1000)
    if recipe.is_all_on_disk:
        return text
    return "# To run this again, name files in place of what was in memory.\n" + text


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"
