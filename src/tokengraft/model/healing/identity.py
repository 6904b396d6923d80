"""What makes two healing runs the same job, so that one may go on where the other stopped."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import xxhash

from tokengraft.arrays import in_parallel
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.model.healing.job import Job, Options
from tokengraft.model.healing.state import STATE_VERSION, Budget
from tokengraft.model.layout import Layout


def identities(
    checkpoint: Checkpoint,
    layout: Layout,
    job: Job,
    lines: Sequence[str],
    budget: Budget,
    first_shape: tuple[int, int],
) -> dict[int, str]:
    """For each version of the state's format. `first_shape` is a batch's, as version 1 had it."""
    options, fingerprint = job.options, job.changes.fingerprint
    files = [checkpoint.folder / name for name in (*checkpoint.files, "config.json")]
    text = xxhash.xxh3_128_hexdigest("\n".join(lines).encode())
    of_weights = list(in_parallel(_file_hash, files))
    described = repr((fingerprint, job.new, budget, options, job.stages, text, of_weights))

    # Versions 1 and 2 knew a model by its first new rows alone.
    new = np.array(list(job.changes.pieces), dtype=int)[:64]
    first_rows = layout.embedding.read_rows(checkpoint.folder, new).tobytes()

    def old_identity(settings: object) -> str:
        described = repr((fingerprint, budget, settings, lines[:2000])).encode()
        return hashlib.sha256(described + first_rows).hexdigest()

    found = {
        STATE_VERSION: hashlib.sha256(described.encode(errors="backslashreplace")).hexdigest(),
        2: old_identity((options, job.stages)),
    }
    if replace(options, loss="auto", host=None) == Options() and "next-token" in job.stages:
        found[1] = old_identity(first_shape)
    return found


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return str(hashlib.file_digest(file, cast(Any, xxhash.xxh3_128)).hexdigest())
