"""Rewriting the token ids that a tokenizer's configs name."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tokengraft.files import dump_json
from tokengraft.formats.side_files import CONFIG, SideFiles
from tokengraft.vocab import IdPlan, Vocabulary

# From an id, and its spelling where the config gives one, to the id that should stand there.
NewId = Callable[[int, str | None], int]

# A vision or audio tower may have a vocabulary of its own.
_SIZED = ("vocab_size", "text_config", "llm_config", "language_config", "thinker_config")
_ID_LISTS = ("suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "force_words_ids")
_ID_TABLES = ("lang_to_id", "task_to_id", "vocabulary_map")  # from names to ids
# From this id on, the model reads something other than text, such as images or sound.
RANGE_START = re.compile(r"(\w+_)?(vocab|token)_offset")
_SHORT_ID = re.compile(r"\w+_id|(bos|eos|pad|unk|mask)_index")  # such as Molmo's image_patch_id
_NO_TOKEN = re.compile(r"layer|lang|speaker|task|codec|stream|tag_|subs_|prompt|expert|type|model")


def names_token_ids(key: str) -> bool:
    if key.endswith(("token_id", "token_ids", "token_index")) or key in _ID_LISTS:
        return True
    if _SHORT_ID.fullmatch(key):
        return not _NO_TOKEN.search(key)
    return bool(RANGE_START.fullmatch(key))


def with_new_ids(
    side_files: SideFiles, new_id: NewId, new_size: Callable[[int], int] = int
) -> SideFiles:
    """A file in which nothing changes keeps its bytes."""
    files = dict(side_files.files)
    for name in files:
        old = side_files.json(name) if name.endswith(".json") else None
        if name == "added_tokens.json" and old:
            new = {t: new_id(i, t) if type(i) is int else i for t, i in old.items()}
        else:
            new = _rewritten(old, "", new_id, new_size)
        if new != old:
            files[name] = dump_json(new, 2)
    return replace(side_files, files=files)


def _rewritten(value: Any, key: str, new_id: NewId, new_size: Callable[[int], int]) -> Any:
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
        if key in _ID_TABLES:
            return {name: ids(item) for name, item in value.items()}
        return {
            name: _rewritten(item, name, new_id, new_size if name in _SIZED else int)
            for name, item in value.items()
        }
    if key == "vocab_size" and type(value) is int:
        return new_size(value)
    if key in ("forced_decoder_ids", "sequence_bias") and isinstance(value, list):
        at = int(key == "forced_decoder_ids")  # a position and an id; ids and a bias
        return [[ids(x) if n == at else x for n, x in enumerate(pair)] for pair in value]
    return ids(value) if names_token_ids(key) else value


def meaningful_ids(side_files: SideFiles, vocabulary: Vocabulary) -> list[int]:
    """The tokens that a config or a template gives a meaning, beyond listing them as added."""
    ids = {index for _, index, _ in vocabulary.pipeline.id_claims()}

    def note(index: int, spelling: str | None) -> int:
        if vocabulary.all_ids.get(spelling or "") not in vocabulary.special_ids:
            ids.add(index)
        return index

    with_new_ids(side_files, note)
    ids |= {vocabulary.all_ids.get(token, -1) for token in side_files.named_tokens.values()}
    templates = "\n".join(side_files.chat_templates)
    ids |= {added["id"] for added in vocabulary.added_tokens if added["content"] in templates}
    return sorted(index for index in ids if 0 <= index < len(vocabulary))


def following(
    side_files: SideFiles, host: Vocabulary, adapted: Vocabulary, plan: IdPlan
) -> SideFiles:
    """The configs after surgery: ids follow the plan, and added tokens come and go."""
    before, after = ({a["content"]: a for a in v.added_tokens} for v in (host, adapted))
    if before == after and plan.size == len(host):
        return side_files
    spent, new = before.keys() - after.keys(), [a for t, a in after.items() if t not in before]
    files = dict(side_files.files)
    for name in files.keys() & {CONFIG, "added_tokens.json"}:
        config = side_files.json(name)
        if isinstance(listed := config.get("added_tokens_decoder"), dict):
            kept = {i: a for i, a in listed.items() if a.get("content") not in spent}
            config["added_tokens_decoder"] = kept
        files[name] = dump_json({k: v for k, v in config.items() if k not in spent}, 2)

    def new_id(index: int, _: str | None) -> int:
        return int(plan.of_host[index]) if index < len(host) else index + plan.size - len(host)

    def new_size(size: int) -> int:  # rows that were padding may hold the new ids
        return plan.size if plan.size < len(host) else max(size, plan.size if plan.appended else 0)

    moved = new_id if plan.size < len(host) else lambda index, _: index
    result = with_new_ids(replace(side_files, files=files), moved, new_size)
    return _with_added_tokens(result, new) if new else result


def _with_added_tokens(side_files: SideFiles, new: Sequence[Mapping[str, Any]]) -> SideFiles:
    files = dict(side_files.files)
    for name in {CONFIG, *files.keys() & {"added_tokens.json", "special_tokens_map.json"}}:
        config = side_files.json(name)
        if name == "added_tokens.json":
            config |= {added["content"]: added["id"] for added in new}
        else:
            is_later_form = isinstance(config.get("extra_special_tokens"), list)
            key = "extra_special_tokens" if is_later_form else "additional_special_tokens"
            config[key] = [*(config.get(key) or ()), *(added["content"] for added in new)]
        if "added_tokens_decoder" in config:
            entries = {str(a["id"]): {k: v for k, v in a.items() if k != "id"} for a in new}
            config["added_tokens_decoder"] |= entries
        files[name] = dump_json(config, 2)
    return replace(side_files, files=files)
