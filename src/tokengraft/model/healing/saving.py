"""Putting healed rows into a copy of the checkpoint's files."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tokengraft.files import dump_json, read_json, write_files
from tokengraft.formats.checkpoint import INDEX_ENDING, Checkpoint
from tokengraft.formats.safetensors_file import (
    MAX_HEADER_BYTES,
    StoredTensor,
    copy_with_twin,
    read_tensors,
)
from tokengraft.model.embedding import EMBEDDING, read_embedding
from tokengraft.model.kinds import model_kind
from tokengraft.model.token_tensors import is_copy, is_input, own_heads, token_tensors
from tokengraft.vocab import Vocabulary

_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class HealedRows:
    ids: np.ndarray
    values: Callable[[str, slice], np.ndarray]  # of the input or the output, for some of the ids
    untied: bool


def write_healed(
    checkpoint: Checkpoint, vocabulary: Vocabulary, healed: HealedRows, folder: Path
) -> None:
    """`folder` holds the checkpoint's files, and may be its own."""
    tensors, ids = token_tensors(checkpoint, vocabulary), healed.ids
    same = partial(is_copy, checkpoint.folder, size=min(tensor.rows for tensor in tensors))
    heads = [] if model_kind(checkpoint) == "encoder" else own_heads(tensors)[:1]
    # Other such tensors were not trained, but a copy of the model's own stays a copy.
    sides = {t.name: "input" for t in tensors if same(t, tensors[0])}
    sides |= {
        t.name: "output" for t in tensors for head in heads if not is_input(t) and same(t, head)
    }
    if healed.untied:
        sides |= {} if heads else {_add_head(checkpoint, tensors[0], folder): "output"}
        _declare_untied(folder)
    for file in {tensor.file for tensor in tensors}:
        for tensor in (tensor for tensor in read_tensors(folder / file) if tensor.name in sides):
            for block in (slice(at, at + _BLOCK_ROWS) for at in range(0, len(ids), _BLOCK_ROWS)):
                tensor.write_rows(folder, ids[block], healed.values(sides[tensor.name], block))
    record = read_embedding(folder)
    if survivors := sorted(
        {*ids.tolist(), *record.get("healed_survivor_ids", ())} - {*record["changed_ids"]}
    ):
        write_files(folder, {EMBEDDING: dump_json(record | {"healed_survivor_ids": survivors})})


def _add_head(checkpoint: Checkpoint, embedding: StoredTensor, folder: Path) -> str:
    """A copy of the embedding in the same shard, under the name that transformers looks for."""
    prefix = "language_model." * embedding.name.startswith("language_model.model.")
    name = prefix + ("embed_out.weight" if "embed_in." in embedding.name else "lm_head.weight")
    shard = folder / embedding.file
    copy_with_twin(shard, shard.with_suffix(".untied"), embedding.name, name)
    shard.with_suffix(".untied").replace(shard)
    for file in (file for file in checkpoint.files if file.endswith(INDEX_ENDING)):
        index = read_json(folder / file, MAX_HEADER_BYTES)
        index["weight_map"][name] = embedding.file
        growth = {
            "total_size": embedding.size,
            "total_parameters": embedding.rows * embedding.width,
        }
        totals = index.get("metadata") or {}
        totals |= {key: totals[key] + more for key, more in growth.items() if key in totals}
        write_files(folder, {file: dump_json(index, 2)})
    return name


def _declare_untied(folder: Path) -> None:
    config = read_json(folder / "config.json", MAX_HEADER_BYTES)
    for part in filter(None, (config, config.get("text_config"))):
        part["tie_word_embeddings"] = False
    write_files(folder, {"config.json": dump_json(config, 2)})
