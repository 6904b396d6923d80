"""Giving a tied checkpoint a head of its own, when it follows a model that has one."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from tokengraft.errors import InputError
from tokengraft.files import dump_json, read_json, write_files
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.formats.safetensors_file import MAX_HEADER_BYTES, Edits, StoredTensor
from tokengraft.model.embedding.copying import copy_file, update_index
from tokengraft.model.layout.kinds import architecture

# The model types that a runtime builds with a tied head, whatever the config says. They are read
# from its source. vLLM has done so for each Gemma in some release.
_ALWAYS_TIED = {
    "llama.cpp": ("gemma", "gemma2", "cohere", "cohere2", "bitnet", "openelm"),
    "vLLM": (
        *("gemma", "gemma2", "gemma3_text", "gemma3n_text", "gemma3"),
        *("cohere", "cohere2", "cohere2_moe", "lfm2", "lfm2_moe", "zamba2"),
    ),
}


def add_head(checkpoint: Checkpoint, embedding: StoredTensor, name: str, folder: Path) -> None:
    """Add a copy of the embedding to the same shard. `folder` holds the checkpoint's files."""
    edits = Edits(twins={embedding.name: name})
    copy_file(replace(checkpoint, folder=folder), embedding.file, folder, edits)
    update_index(checkpoint, folder)


def write_untied_config(folder: Path) -> None:
    config = read_json(folder / "config.json", MAX_HEADER_BYTES)
    for part in filter(None, (config, config.get("text_config"))):
        part["tie_word_embeddings"] = False
    write_files(folder, {"config.json": dump_json(config, 2)})


def runtimes_that_tie(checkpoint: Checkpoint) -> list[str]:
    config = checkpoint.config
    types = {str(part.get("model_type")) for part in (config, config.get("text_config") or {})}
    return [runtime for runtime, tied in _ALWAYS_TIED.items() if not types.isdisjoint(tied)]


def check_may_untie(checkpoint: Checkpoint, runtimes: Collection[str], remedy: str) -> None:
    """`runtimes` are those in which the result must run."""
    for runtime in runtimes_that_tie(checkpoint):
        if runtime in runtimes:
            raise InputError(
                f"{runtime} would ignore a head of its own in {architecture(checkpoint)}, and "
                f"compute other logits than were trained. {remedy}"
            )


def untying_warnings(checkpoint: Checkpoint) -> list[str]:
    runtimes = " or ".join(runtimes_that_tie(checkpoint))
    if not runtimes:
        return []
    return [
        f"Do not serve {architecture(checkpoint)} in {runtimes}, where this family's head is taken "
        "to be tied, and its own is ignored or refused. To serve it there, heal a tied model."
    ]
