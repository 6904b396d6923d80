"""changes.json: which ids changed hands, for whatever must follow the tokenizer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tokengraft.engine import Engine
from tokengraft.errors import InputError
from tokengraft.formats.tokenizer_json import dump_json, parse_json
from tokengraft.text_encoding import as_utf8, read_limited
from tokengraft.vocabulary import Vocabulary

CHANGES = "changes.json"
CHANGES_VERSION = 1
_MAX_BYTES = 512 << 20


@dataclass(frozen=True)
class Changes:
    host_fingerprint: str
    fingerprint: str
    pieces: Mapping[int, Sequence[int]]  # for each new token's id, its text in the host's ids


def changed_ids(host: Vocabulary, adapted: Vocabulary) -> list[int]:
    pairs = zip(host.tokens, adapted.tokens, strict=True)
    return [index for index, (old, new) in enumerate(pairs) if old != new]


def write_changes(
    host: Vocabulary, engine: Engine, adapted: Vocabulary, origins: Mapping[int, Mapping[str, str]]
) -> bytes:
    """One entry a line, so that the file can be searched and compared."""
    changed = changed_ids(host, adapted)
    removed = [{"id": index, "token": host.tokens[index]} for index in changed]
    added = [
        {"id": i, "token": adapted.tokens[i], "pieces": engine.pieces(adapted.tokens[i] or "")}
        | dict(origins[i])
        for i in changed
    ]
    head = {
        "format_version": CHANGES_VERSION,
        "host_fingerprint": host.fingerprint,
        "fingerprint": adapted.fingerprint,
    }
    lists = (b",\n".join(dump_json(entry)[:-1] for entry in part) for part in (removed, added))
    return b'%s,\n"removed":[\n%s\n],\n"added":[\n%s\n]}\n' % (dump_json(head)[:-2], *lists)


def read_changes(folder: Path) -> Changes:
    path = folder / CHANGES
    if not path.is_file():
        raise InputError(f"{folder} has no {CHANGES}. Name a folder that `tokengraft adapt` wrote.")
    data = parse_json(as_utf8(read_limited(path, _MAX_BYTES), str(path)), str(path))
    try:
        if data["format_version"] > CHANGES_VERSION:
            raise InputError(f"{path} has version {data['format_version']}. Upgrade tokengraft.")
        pieces = {int(entry["id"]): list(map(int, entry["pieces"])) for entry in data["added"]}
        return Changes(str(data["host_fingerprint"]), str(data["fingerprint"]), pieces)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is damaged. Run `tokengraft adapt` again.") from None
