"""From a file or a mapping, with overrides, to a checked `Recipe`."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tokengraft.errors import InputError, suggestion
from tokengraft.files import decode_text, expand, read_limited, user_path
from tokengraft.files.paths import as_local_path
from tokengraft.files.remote import is_remote
from tokengraft.recipe import schema
from tokengraft.recipe.languages import Language
from tokengraft.recipe.python_values import plain
from tokengraft.recipe.schema import Recipe
from tokengraft.recipe.source import DATASET_KEYS, SOURCE_KINDS, Source, Sources
from tokengraft.recipe.values import Section
from tokengraft.recipe.yaml_text import Location, parse_yaml
from tokengraft.unicode.display import visible

RecipeInput = str | Path | Mapping[str, Any] | Recipe
SourceInput = str | Path | Mapping[str, Any] | Source | Iterable[str]
Model = TypeVar("Model", bound=BaseModel)
MAX_RECIPE_BYTES = 4 << 20
_SECTIONS: dict[str | None, type[BaseModel]] = {
    None: Recipe,
    "prune": schema.Prune,
    "donors": schema.Donor,
    "evaluate": schema.Evaluation,
    "care": schema.Care,
    "heal": schema.Healing,
    "languages": Language,
}
_REMEDIES = {
    "missing": "is missing. Add it",
    "int_parsing": "must be a whole number such as 60000",
    "float_parsing": "must be a number such as 0.2",
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping such as {Han: 0.2}",
    "string_too_short": "is empty. Give it a value; lines of text go under `texts`",
    "too_short": "is empty. Give it at least one entry",
}
_NOT_OFFERED = ("provenance", "rows", "untie")
_FILE_KEYS = ("files", "frequencies", "counts", "words")
PATH_KEYS = (*_FILE_KEYS, "host", "model", "tokenizer", "dataset", "output")


@dataclass
class _Origin:
    """Where each part of the data came from, for messages and for relative paths."""

    name: str
    folder: Path
    lines: dict[Location, int] = field(default_factory=dict)
    overridden: list[Location] = field(default_factory=list)

    def _is_overridden(self, at: Location) -> bool:
        return any(at[: len(key)] == key for key in self.overridden)

    def folders_for(self, at: Location) -> list[Path]:
        return [self.folder, Path.cwd()] if self._is_overridden(at) else [self.folder]

    def describe(self, at: Location, message: str) -> str:
        known = next((at[:n] for n in range(len(at), 0, -1) if at[:n] in self.lines), None)
        place = f", line {self.lines[known]}" if known else ""
        place = " with --set" if self._is_overridden(at) else place
        key = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in at).lstrip(".")
        return visible(f"{self.name}{place}: {key + ': ' if key else ''}{message}")

    def error(self, at: Location, message: str) -> InputError:
        return InputError(self.describe(at, message))


def load_recipe(recipe: RecipeInput, overrides: Sequence[str] | Mapping[str, Any] = ()) -> Recipe:
    """Check a recipe in full, and make its paths absolute."""
    if isinstance(recipe, str | os.PathLike):
        path = user_path(recipe)
        text = decode_text(read_limited(path, MAX_RECIPE_BYTES), str(path))
        data, lines = parse_yaml(text, str(path))
        origin = _Origin(str(path), path.absolute().parent, lines)
    else:
        data, origin = plain(recipe), _Origin("the recipe", Path.cwd())
    if not isinstance(data, dict):
        raise InputError(f"{origin.name} is not a recipe. `tokengraft init` writes one to start.")
    for key, value in _parsed(overrides):
        origin.overridden.append(_set(data, key, value))
    return _checked(Recipe, data, origin)


def parse_sources(sources: SourceInput | Sequence[SourceInput]) -> tuple[Source, ...]:
    """Sources given outside a recipe: paths, mappings, or text such as "{wordfreq: uk}"."""
    items = []
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        inline = isinstance(source, str) and source.startswith("{") and source.endswith("}")
        items.append(
            parse_yaml(str(source), "the source")[0] if inline else plain(source, "source")
        )
    return _checked(_Sources, {"corpus": items}, _Origin("the input", Path.cwd())).corpus


class _Sources(Section):
    corpus: Sources


def _checked(model: type[Model], data: dict[str, Any], origin: _Origin) -> Model:
    try:
        valid = plain(model.model_validate(data))
    except ValidationError as error:
        # A list whose only entry is wrong is reported as empty too, which would mislead.
        details = [d for d in error.errors() if d["type"] != "too_short" or not d["input"]]
        details.sort(key=lambda detail: detail["type"] != "extra_forbidden")
        details = [d for d in details if d["loc"] == ("version",)] or details  # the cause of all
        problems = [origin.describe(detail["loc"], _explain(detail)) for detail in details[:5]]
        raise InputError("\n".join(problems)) from None
    valid.pop("provenance", None)
    return model.model_validate(anchor_paths(valid, origin.folders_for, origin.error))


def _explain(detail: ErrorDetails) -> str:
    kind, value = detail["type"], detail["input"]
    if kind == "extra_forbidden":
        *parents, key = detail["loc"]
        section = next((part for part in reversed(parents) if isinstance(part, str)), None)
        known = [k for k in _SECTIONS.get(section, Source).model_fields if k not in _NOT_OFFERED]
        return f"unknown key.{suggestion(str(key), known) or ' Use ' + ', '.join(known) + '.'}"
    if kind == "value_error":
        return detail["msg"].removeprefix("Value error, ").rstrip(".") + "."
    message = _REMEDIES.get(kind) or detail["msg"].replace("Input should", "must", 1)
    if kind == "string_too_long":
        message = f"is over the limit of {detail['ctx']['max_length']:,} characters. Shorten it"
        return f"{message}."
    if kind == "string_unicode":
        return f"'{visible(value)[:200]}' is not UTF-8. Rename the file, or correct the value."
    if kind == "less_than_equal" and detail["ctx"]["le"] == 1:
        message = "must be a share from 0 to 1, such as 0.2 for 20%"
    given = "" if isinstance(value, dict | list) else f", not '{str(value)[:60]}'"
    return f"{message}{given}."


def _parsed(overrides: Sequence[str] | Mapping[str, Any]) -> list[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        return [(key, plain(value, key.rpartition(".")[2])) for key, value in overrides.items()]
    parsed = []
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {override}: write KEY=VALUE, such as donors.0.tokens=8000.")
        is_glob = text.startswith("*")  # YAML would take it for an alias
        parsed.append((key.strip(), text if is_glob else parse_yaml(text, f"--set {key}")[0]))
    return parsed


def _set(data: dict[str, Any], key: str, value: Any) -> Location:
    at = tuple(int(p) if p.isdecimal() else p for p in re.findall(r"[^.\[\]]+", key))
    holder: Any = data
    for depth, part in enumerate(at):
        last = depth == len(at) - 1
        if isinstance(holder, list) and isinstance(part, int) and part <= len(holder):
            if part == len(holder):
                holder.append(None)
        elif isinstance(holder, dict) and isinstance(part, str):
            holder.setdefault(part, None)
        else:
            raise InputError(
                f"--set {key}: the recipe has no '{part}' there. Entries of a list are numbered "
                "from 0, as in donors.0.tokens."
            )
        if last and value is None:
            del holder[part]
        elif last:
            if part in SOURCE_KINDS and not holder[part]:  # a source of another kind now
                for replaced in (*SOURCE_KINDS, *DATASET_KEYS):
                    holder.pop(replaced, None)
            holder[part] = value
        else:
            if holder[part] is None:
                holder[part] = [] if isinstance(at[depth + 1], int) else {}
            holder = holder[part]
    return at


def anchor_paths(
    data: Any,
    folders_for: Callable[[Location], Sequence[Path]],
    error: Callable[[Location, str], InputError],
    at: Location = (),
) -> Any:
    """Validated recipe data, with each relative path tied to the first folder that has it."""
    if isinstance(data, dict):
        return {k: anchor_paths(v, folders_for, error, (*at, k)) for k, v in data.items()}
    if isinstance(data, list | tuple):
        return [anchor_paths(v, folders_for, error, (*at, i)) for i, v in enumerate(data)]
    key = next((part for part in reversed(at) if isinstance(part, str)), None)
    if not isinstance(data, str) or key not in PATH_KEYS:
        return data
    if key in _FILE_KEYS:
        data = as_local_path(data)
    if key in _FILE_KEYS and is_remote(data):
        if key == "counts":
            raise error(at, f"'{data[:300]}' is a URL. Download the counts, and name the file.")
        return data
    folders, path = folders_for(at), os.path.expanduser(data)
    if path.startswith(".."):  # that leads up from where a linked folder really is
        folders = [folder.resolve() for folder in folders]
    user_path(folders[0] / (path if key == "output" else ""))  # refuses what cannot be used
    if key == "output":
        return os.path.abspath(folders[0] / path)
    for folder in folders:
        for spelling in dict.fromkeys((path, path.replace("\\", "/"))):
            literal = os.path.join(folder, spelling)
            if os.path.exists(literal) and (key not in _FILE_KEYS or expand(literal)):
                return os.path.abspath(literal)
            pattern = os.path.join(glob.escape(str(folder)), spelling)
            if key in _FILE_KEYS and expand(pattern):
                return os.path.abspath(pattern)
    if key in _FILE_KEYS:
        message = f"'{data[:300]}' matches no file. Check the path"
        if not os.path.isabs(path):
            message += f"; a relative one starts at {folders[0]}"
        if " " in data and "/" not in data:
            message += ". Lines of text go under `texts`"
        raise error(at, f"{message}.")
    return data
