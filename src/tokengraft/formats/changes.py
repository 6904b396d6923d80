"""changes.json: which ids changed hands, for whatever must follow the tokenizer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokengraft.errors import InputError
from tokengraft.files import check_version, dump_json, parse_json, read_json
from tokengraft.vocab import Engine, IdPlan, Vocabulary, is_widened

CHANGES = "changes.json"
CHANGES_VERSION = 2
MAX_CHANGES_BYTES = 512 << 20


@dataclass(frozen=True)
class Changes:
    host_fingerprint: str
    fingerprint: str
    pieces: Mapping[int, Sequence[int]]  # for each new token's id, its text in the host's ids
    earlier: Sequence[int] = ()  # the ids that grafts before this one filled
    size: int | None = None  # where it is not the host's
    id_map: Mapping[int, int] | None = None  # from the host's ids, where they have closed up


def list_changes(
    host: Vocabulary,
    engine: Engine,
    adapted: Vocabulary,
    ids: IdPlan,
    origins: Mapping[int, Mapping[str, str]],
    earlier: Sequence[int] = (),
) -> dict[str, Any]:
    """The content of changes.json. `engine` is the host's, and `earlier` its own grafted ids."""
    spellings = {index: adapted.tokens[index] or "" for index in ids.fresh}
    if is_widened(adapted.pipeline):
        pieces = [_pieces_as_cut(adapted, index, engine) for index in spellings]
    else:
        pieces = engine.all_pieces(list(spellings.values()))
    changes = {
        # The first release would take another size for the same, so it must refuse that.
        "format_version": 1 if ids.size == len(host) else CHANGES_VERSION,
        "host_fingerprint": host.fingerprint,
        "fingerprint": adapted.fingerprint,
        "host_size": len(host),
        "size": ids.size,
        "removed": [
            {"id": i, "token": host.spellings[i]}
            for i in ids.freed
            if host.spellings[i] is not None
        ],
        "added": [
            {"id": index, "token": token, "pieces": its, **origins[index]}
            for (index, token), its in zip(spellings.items(), pieces, strict=True)
        ],
    }
    if ids.size < len(host):
        changes["id_map"] = {
            str(old): new for old, new in enumerate(ids.of_host.tolist()) if new >= 0
        }
    if earlier:
        changes["earlier"] = [new for new in ids.of_host[earlier].tolist() if new >= 0]
    return changes


def _pieces_as_cut(adapted: Vocabulary, token: int, host: Engine) -> list[int]:
    """The host's model has met a widened word only in the parts that its own pattern makes."""
    spelling, text = adapted.tokens[token] or "", adapted.texts[token] or b""
    cut = host.tokenizer.pre_tokenizer.pre_tokenize_str(text.decode(errors="ignore"))
    parts = [part for part, _ in cut]
    return [
        p
        for part in (parts if "".join(parts) == spelling else [spelling])
        for p in host.pieces(part)
    ]


def write_changes(changes: Mapping[str, Any]) -> bytes:
    """One entry a line, so that the file can be searched and compared."""
    return dump_json(changes).replace(b'{"id":', b'\n{"id":')


def read_changes(folder: Path) -> Changes:
    path = folder / CHANGES
    if not path.is_file():
        raise InputError(f"{folder} has no {CHANGES}. Name a folder that `tokengraft adapt` wrote.")
    return _parsed(read_json(path, MAX_CHANGES_BYTES), path)


def _parsed(data: Any, path: object) -> Changes:
    try:
        check_version(data, path, CHANGES_VERSION)
        pieces = {int(entry["id"]): list(map(int, entry["pieces"])) for entry in data["added"]}
        size = None if data.get("size") == data.get("host_size") else int(data["size"])
        id_map = {int(old): int(new) for old, new in data.get("id_map", {}).items()} or None
        earlier = list(map(int, data.get("earlier", ())))
        fingerprints = str(data["host_fingerprint"]), str(data["fingerprint"])
        return Changes(*fingerprints, pieces, earlier, size, id_map)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is damaged. Run `tokengraft adapt` again.") from None


def own_changes(record: bytes, vocabulary: Vocabulary, name: str) -> Changes | None:
    """The changes.json beside a tokenizer, unless it describes another one."""
    if not record or vocabulary.fingerprint.encode() not in record:
        return None
    changes = _parsed(parse_json(record, f"{name}: {CHANGES}"), f"{name}: {CHANGES}")
    return changes if changes.fingerprint == vocabulary.fingerprint else None


def grafted_ids(changes: Changes | None, vocabulary: Vocabulary) -> list[int]:
    """The ids that this graft and the earlier ones filled."""
    ids = [*changes.earlier, *changes.pieces] if changes else []
    return [index for index in ids if 0 <= index < len(vocabulary)]
