"""Telling the other tokenizer formats apart by their content, and reading them."""

from pathlib import Path
from typing import Any

from tokengraft.errors import InputError, first_line
from tokengraft.formats.gguf_vocabulary import read_gguf
from tokengraft.formats.pipelines import Spec, added_token
from tokengraft.formats.rank_files import is_rank_file, read_rank_file, read_tekken
from tokengraft.formats.sentencepiece_model import is_sentencepiece, read_sentencepiece
from tokengraft.formats.side_files import CONFIG, SideFiles
from tokengraft.formats.vocab_files import (
    BERT_ROLES,
    read_vocab_merges,
    read_wordpieces,
    text_lines,
)
from tokengraft.unicode.display import visible


def convert(
    path: Path, data: bytes, parsed: Any, side_files: SideFiles, pattern: str | None
) -> tuple[Spec, SideFiles]:
    """A file as the content of a tokenizer.json. `data` is empty for a GGUF, which is mapped."""
    try:
        spec, config = _read(path, data, parsed, side_files, pattern)
        _add_configured_tokens(spec, side_files)
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        problem = f"{type(error).__name__}: {visible(first_line(error))}"
        raise InputError(f"{path} is a damaged tokenizer ({problem}). Download it again.") from None
    return spec, side_files.with_config(**config) if config else side_files


def _read(
    path: Path, data: bytes, parsed: Any, side_files: SideFiles, pattern: str | None
) -> tuple[Spec, dict[str, str]]:
    if not data:
        return read_gguf(path, pattern)
    if parsed is not None:
        if isinstance(parsed.get("vocab"), list) and isinstance(parsed.get("config"), dict):
            return read_tekken(path, parsed), {"bos_token": "<s>", "eos_token": "</s>"}
        if parsed and all(type(index) is int for index in parsed.values()):
            return read_vocab_merges(path, parsed, side_files, pattern), {}
    elif is_sentencepiece(data):
        return read_sentencepiece(path, data)
    elif is_rank_file(data):
        return read_rank_file(path, data, pattern), {}
    elif b"[UNK]" in data and b"\n##" in data:
        tokens = text_lines(data, path)
        roles = {role: token for role, token in BERT_ROLES.items() if token in tokens}
        if "unk_token" in roles:
            return read_wordpieces(tokens, side_files.json(CONFIG)), roles
    raise InputError(
        f"{path} is not a tokenizer. Name a tokenizer.json, a SentencePiece model, a vocab.json, "
        "a vocab.txt, a tiktoken rank file, a Tekken file or a GGUF."
    )


def _add_configured_tokens(spec: Spec, side_files: SideFiles) -> None:
    """These formats leave their added tokens to the configs."""
    vocab = spec["model"]["vocab"]
    ids = vocab if isinstance(vocab, dict) else {piece: i for i, (piece, _) in enumerate(vocab)}
    added = {entry["content"]: entry for entry in spec["added_tokens"]}
    declared: dict[str, tuple[int, Spec]] = {
        token: (ids[token], {}) for token in side_files.named_tokens.values() if token in ids
    }
    declared |= {
        token: (index, {}) for token, index in side_files.json("added_tokens.json").items()
    }
    for index, entry in (side_files.json(CONFIG).get("added_tokens_decoder") or {}).items():
        declared[entry["content"]] = (int(index), entry)
    taken = set(ids.values())
    for token, (index, flags) in declared.items():
        if ids.get(token, index) == index and (token in ids or index not in taken):
            added[token] = {**added.get(token, added_token(index, token)), **flags}
            if isinstance(vocab, dict):
                vocab[token] = index  # or the engine would number it by position
    spec["added_tokens"] = sorted(added.values(), key=lambda entry: entry["id"])
