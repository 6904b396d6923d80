"""Rewriting the token ids that a tokenizer's configs name."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tokengraft.files import dump_json
from tokengraft.formats.side_files import CONFIG, SideFiles

# From an id, and its spelling where the config gives one, to the id that should stand there.
NewId = Callable[[int, str | None], int]

_ID_LISTS = ("suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "force_words_ids")


def with_new_ids(side_files: SideFiles, new_id: NewId, size: int | None = None) -> SideFiles:
    """A file in which nothing changes keeps its bytes. `size` is for the tokenizer's own config."""
    files = dict(side_files.files)
    for name in files:
        old = side_files.json(name) if name.endswith(".json") else None
        if name == "added_tokens.json" and old:
            new = {t: new_id(i, t) if type(i) is int else i for t, i in old.items()}
        else:
            new = _rewritten(old, "", new_id)
        if name == CONFIG and size and "vocab_size" in new:
            new["vocab_size"] = size
        if new != old:
            files[name] = dump_json(new, 2)
    return replace(side_files, files=files)


def _rewritten(value: Any, key: str, new_id: NewId) -> Any:
    def ids(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(ids, item))
        return new_id(item, None) if type(item) is int and item >= 0 else item

    if isinstance(value, dict):
        if key == "added_tokens_decoder":
            return {
                str(new_id(int(i), added.get("content"))) if i.isdecimal() else i: added
                for i, added in value.items()
                if isinstance(added, dict)
            }
        if key in ("lang_to_id", "task_to_id"):  # Whisper's
            return {name: ids(item) for name, item in value.items()}
        return {name: _rewritten(item, name, new_id) for name, item in value.items()}
    if key in ("forced_decoder_ids", "sequence_bias") and isinstance(value, list):
        at = int(key == "forced_decoder_ids")  # a position and an id; ids and a bias
        return [[ids(x) if n == at else x for n, x in enumerate(pair)] for pair in value]
    is_id = key.endswith(("token_id", "token_ids", "token_index")) or key in _ID_LISTS
    return ids(value) if is_id else value
