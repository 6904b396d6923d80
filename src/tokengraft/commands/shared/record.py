"""The resolved recipe that an output carries: it runs again as it is, and says what was used."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import unicodedataplus
import yaml

from tokengraft.progress import Progress
from tokengraft.recipe import Recipe
from tokengraft.results import Finding

_PACKAGES = ("tokengraft", "tokenizers", "wordfreq", "pyarrow", "numba")


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"


@dataclass(frozen=True, eq=False)
class RunRecord:
    recipe: Recipe
    inputs: Sequence[Path]
    hashes: Mapping[str, str]
    findings: Sequence[Finding]  # for the page
    progress: Progress

    def resolved_recipe(self, output: Path) -> str:
        recipe = self.recipe
        data = {
            "version": recipe.version,
            **recipe.model_dump(mode="json", exclude_defaults=True),
            "memory": recipe.memory,
            "output": str(output),
        }
        for written, donor in zip(data.get("donors", ()), recipe.donors, strict=True):
            written |= {"method": donor.method} if donor.corpus else {}
        versions = {package: _version(package) for package in _PACKAGES}
        versions |= {
            "python": platform.python_version(),
            "unicode": unicodedataplus.unidata_version,
        }
        data["provenance"] = {"versions": versions, "sha256": dict(self.hashes)}
        remark = "# To run this again, name files in place of what was in memory.\n"
        text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=1000)
        return text if recipe.is_all_on_disk else remark + text
