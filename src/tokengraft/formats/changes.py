"""changes.json: which ids changed hands, for whatever must follow the tokenizer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokengraft.errors import InputError
from tokengraft.files import check_version, dump_json, read_json
from tokengraft.vocab import Engine, IdPlan, Vocabulary

CHANGES = "changes.json"
CHANGES_VERSION = 1
_MAX_BYTES = 512 << 20


@dataclass(frozen=True)
class Changes:
    host_fingerprint: str
    fingerprint: str
    pieces: Mapping[int, Sequence[int]]  # for each new token's id, its text in the host's ids


def list_changes(
    host: Vocabulary,
    engine: Engine,
    adapted: Vocabulary,
    ids: IdPlan,
    origins: Mapping[int, Mapping[str, str]],
) -> dict[str, Any]:
    """The content of changes.json. `engine` is the host's."""
    spellings = {index: adapted.tokens[index] or "" for index in ids.fresh}
    pieces = engine.all_pieces(list(spellings.values()))
    return {
        "format_version": CHANGES_VERSION,
        "host_fingerprint": host.fingerprint,
        "fingerprint": adapted.fingerprint,
        "removed": [{"id": index, "token": host.tokens[index]} for index in ids.freed],
        "added": [
            {"id": index, "token": token, "pieces": its, **origins[index]}
            for (index, token), its in zip(spellings.items(), pieces, strict=True)
        ],
    }


def write_changes(changes: Mapping[str, Any]) -> bytes:
    """One entry a line, so that the file can be searched and compared."""
    return dump_json(changes).replace(b'{"id":', b'\n{"id":')


def read_changes(folder: Path) -> Changes:
    path = folder / CHANGES
    if not path.is_file():
        raise InputError(f"{folder} has no {CHANGES}. Name a folder that `tokengraft adapt` wrote.")
    data = read_json(path, _MAX_BYTES)
    check_version(data, path, CHANGES_VERSION)
    try:
        pieces = {int(entry["id"]): list(map(int, entry["pieces"])) for entry in data["added"]}
        return Changes(str(data["host_fingerprint"]), str(data["fingerprint"]), pieces)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is damaged. Run `tokengraft adapt` again.") from None
