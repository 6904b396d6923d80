"""The files of a data set, as `datasets` resolves its config, split and revision.

They are then streamed like any other files. That shards them, names damage by its place, and
avoids a hang that follows leaving a streamed Parquet data set early.
"""

import os
import re
from pathlib import Path

from tokengraft.corpus.data_files import format_by_name
from tokengraft.errors import InputError, first_line, suggestion
from tokengraft.files import hub_advice
from tokengraft.recipe import Source

_SPLIT_NAMES = re.compile(r"(?<![a-z])(train|test|validation|valid|dev)(?![a-z])")


def dataset_files(source: Source) -> list[str]:
    name = source.dataset or ""
    if Path(name).is_file():
        return [name]
    try:
        by_split = _saved_to_disk(Path(name)) or _resolved(name, source)
    except InputError:
        raise
    except Exception as error:  # the libraries' failures share no base class
        if os.path.exists(name) or isinstance(error, ValueError):
            raise InputError(
                f"dataset {name}: {first_line(error)}. Check its `config` and its files."
            ) from None
        raise InputError("dataset " + hub_advice(name, error)) from None
    split = source.split or ("train" if len(by_split) != 1 else next(iter(by_split)))
    if not by_split.get(split):
        raise InputError(
            f"dataset {name} has no split '{split}'.{suggestion(split, by_split)} "
            f"Set `split` to one of: {', '.join(by_split) or 'none (it has no data files)'}."
        )
    return sorted(by_split[split])


def _saved_to_disk(folder: Path) -> dict[str, list[str]]:
    """The Arrow files of a folder that `save_to_disk` wrote, which `load_dataset` misreads."""
    splits = {state.parent.name: state.parent for state in folder.glob("*/state.json")}
    if (folder / "state.json").exists():
        splits = {"train": folder}
    return {split: list(map(str, path.glob("data-*.arrow"))) for split, path in splits.items()}


def _resolved(name: str, source: Source) -> dict[str, list[str]]:
    import datasets

    repository, _, revision = (name, "", "") if os.path.exists(name) else name.partition("@")
    revision_or_none = source.revision or revision or None
    datasets.disable_progress_bars()
    try:
        builder = datasets.load_dataset_builder(
            repository, source.config, revision=revision_or_none, token=source.token
        )
    except RuntimeError as error:
        if "script" not in str(error):
            raise
        return _beside_script(repository, revision_or_none, source)
    return {str(split): list(files) for split, files in builder.config.data_files.items()}


def _beside_script(repository: str, revision: str | None, source: Source) -> dict[str, list[str]]:
    """The data files of a repository that has a loader script, which is never run."""
    if os.path.isdir(repository):
        root = repository
        names = [path.relative_to(root).as_posix() for path in Path(root).rglob("*")]
    else:
        from huggingface_hub import HfApi

        info = HfApi(token=source.token).dataset_info(repository, revision=revision)
        root = f"hf://datasets/{repository}@{info.sha}"
        names = [sibling.rfilename for sibling in info.siblings or ()]
    by_split: dict[str, list[str]] = {}
    for name in names:
        is_data = format_by_name(name) and not re.search(r"(^|/)(\.|dataset_info|requirem)", name)
        if is_data and (not source.config or source.config in name):
            split = _SPLIT_NAMES.search(name)
            by_split.setdefault(split[0] if split else "train", []).append(f"{root}/{name}")
    return by_split
