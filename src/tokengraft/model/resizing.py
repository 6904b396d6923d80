"""Where a model's rows go when the vocabulary has another size, and what its configs say then."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tokengraft.errors import InputError
from tokengraft.files import dump_json, read_json
from tokengraft.formats.changes import CHANGES, Changes
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.formats.config_ids import with_new_ids
from tokengraft.formats.safetensors_file import MAX_HEADER_BYTES, StoredTensor
from tokengraft.formats.side_files import SideFiles
from tokengraft.vocab import Vocabulary

_CONFIG = "config.json"


@dataclass(frozen=True)
class Resizing:
    origins: Mapping[str, np.ndarray]  # of each tensor whose shape changes: old rows, or -1
    configs: SideFiles
    warnings: list[str]


def plan_resizing(
    checkpoint: Checkpoint,
    tensors: Sequence[StoredTensor],
    configs: SideFiles,
    host: Vocabulary,
    adapted: Vocabulary,
    changes: Changes,
) -> Resizing:
    named = _named_ids(configs)
    if changes.id_map:
        _check_id_map(changes.id_map, changes, host, adapted)
        # Of the padding, only what a config names is kept.
        padding = range(len(host), max((i + 1 for i in named if i < tensors[0].rows), default=0))
        shift = len(adapted) - len(host)
        moves = {**changes.id_map, **{i: i + shift for i in (*padding, *named) if i >= len(host)}}
        if lost := sorted(named.keys() - moves.keys()):
            raise InputError(
                f"{checkpoint.name}: {named[lost[0]]} names id {lost[0]} "
                f"('{host.display(lost[0])}'), which was removed. Adapt with this model's folder "
                "as the host, so that its configs protect the token."
            )
        configs = with_new_ids(configs, lambda index, _: moves[index])
        rows = np.full(len(adapted) + len(padding), -1)
        rows[list(changes.id_map.values())] = list(changes.id_map)
        rows[len(adapted) :] = padding
        resized, warnings = tensors, []
    else:
        grew = len(adapted) > len(host)
        rows = np.arange(len(adapted) if grew else max(changes.pieces, default=-1) + 1)
        resized = [tensor for tensor in tensors if tensor.rows < len(rows)]
        warnings = [
            f"The model's {named[index]} names id {index}, which is a new token now "
            f"('{adapted.display(index)}'). Edit that file, or adapt with the model as the host."
            for index in sorted(named.keys() & changes.pieces.keys())[:3]
        ]
    if resized:
        configs = _with_size(checkpoint, configs, resized, len(rows))
    return Resizing({t.name: np.where(rows < t.rows, rows, -1) for t in resized}, configs, warnings)


def _named_ids(configs: SideFiles) -> dict[int, str]:
    """Each id in the configs, with a file that has it."""
    named: dict[int, str] = {}
    for name, data in configs.files.items():

        def note(index: int, _: str | None, name: str = name) -> int:
            named[index] = name
            return index

        with_new_ids(SideFiles({name: data}), note)
    return named


def _check_id_map(
    id_map: Mapping[int, int], changes: Changes, host: Vocabulary, adapted: Vocabulary
) -> None:
    old, new = host.spellings, adapted.spellings
    covers = sorted([*id_map.values(), *changes.pieces]) == list(range(len(new)))
    if not (covers and all(0 <= i < len(old) and old[i] == new[j] for i, j in id_map.items())):
        raise InputError(f"The id_map of {CHANGES} does not fit the tokenizers. Run `adapt` again.")


def _size_keys(config: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _size_keys(value)
        elif type(value) is int and ("vocab_size" in key or key in ("n_vocab", "embedding_size")):
            yield config, key


def _with_size(
    checkpoint: Checkpoint, configs: SideFiles, resized: Sequence[StoredTensor], rows: int
) -> SideFiles:
    if _CONFIG not in configs.files:
        return configs
    config, old = configs.json(_CONFIG), {tensor.rows for tensor in resized}
    # A config may leave the size to its class's default, as Gemma-3's does.
    text = config["text_config"] if isinstance(config.get("text_config"), dict) else config
    if not any(part[key] in old for part, key in _size_keys(text)):
        text.setdefault("vocab_size", resized[0].rows)
    keys = [(part, key) for part, key in _size_keys(config) if part[key] in old]
    for tensor in resized:
        if all(part[key] != tensor.rows for part, key in keys):
            raise InputError(
                f"{checkpoint.name}: no vocab_size in {_CONFIG} is the {tensor.rows:,} rows of "
                f"{tensor.name}, so the model could not be told another size. Correct the config, "
                "or adapt without `size`."
            )
    for part, key in keys:
        part[key] = rows
    return replace(configs, files={**configs.files, _CONFIG: dump_json(config, 2)})


def resized_index(checkpoint: Checkpoint, name: str, origins: Mapping[str, np.ndarray]) -> bytes:
    """The shards' index, with its totals brought up to date."""
    index = read_json(checkpoint.folder / name, MAX_HEADER_BYTES)
    totals = index["metadata"] if isinstance(index.get("metadata"), dict) else {}
    for tensor, rows in ((checkpoint.tensors[key], len(rows)) for key, rows in origins.items()):
        growth = {
            "total_size": tensor.with_rows(rows).size - tensor.size,
            "total_parameters": (rows - tensor.rows) * tensor.width,
        }
        totals |= {k: totals[k] + n for k, n in growth.items() if type(totals.get(k)) is int}
    return dump_json(index, 2)
