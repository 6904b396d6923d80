"""vocab.json with merges.txt, and WordPiece's vocab.txt."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokengraft.errors import InputError
from tokengraft.files import decode_text, dump_json, read_limited
from tokengraft.formats.implied_pipelines import (
    InexactError,
    Spec,
    added_token,
    bpe,
    byte_level_settings,
    framing,
    resolve_pattern,
    wordpiece_settings,
)
from tokengraft.formats.side_files import CONFIG, SideFiles
from tokengraft.formats.tokenizer_json import merge_lines
from tokengraft.vocab import Bpe, Vocabulary, split_patterns

VOCAB, MERGES, WORDPIECES = "vocab.json", "merges.txt", "vocab.txt"
BERT_ROLES = {f"{role.lower()}_token": f"[{role}]" for role in ("UNK", "SEP", "PAD", "CLS", "MASK")}
_MAX_BYTES = 256 << 20
_WORD_END = "</w>"


def text_lines(data: bytes, path: Path) -> list[str]:
    """The lines of a list of tokens, without trailing spaces.

    Only the file's own kind of line break ends a line, since a token may hold the other kinds.
    """
    text = decode_text(data, str(path))
    lines = text.rstrip(" \t\r\n").split("\n" if "\n" in text else "\r")
    return [line.rstrip(" \t\r") or line.removesuffix("\r") for line in lines]


def read_merges(path: Path) -> list[str]:
    lines = text_lines(read_limited(path, _MAX_BYTES), path)
    merges = [
        (n, line)
        for n, line in enumerate(lines, 1)
        if line.strip(" \t") and not line.startswith("#version")
    ]
    for number, line in merges:
        if line.count(" ") != 1:
            raise InputError(
                f"{path}, line {number:,}: not two tokens. If it is truncated, download it again."
            )
    return [line for _, line in merges]


def read_vocab_merges(
    path: Path, ids: dict[str, int], side_files: SideFiles, pattern: str | None
) -> Spec:
    merges_path = path.with_name(path.name.replace(VOCAB, MERGES))
    if merges_path == path or not merges_path.is_file():
        raise InputError(f"{path} is only a vocabulary. Put its {MERGES} beside it, as {VOCAB}.")
    marks_ends = any(token.endswith(_WORD_END) for token in ids)
    if "\u0120" not in ids and not (marks_ends and side_files.names_a_class):
        raise InputError(
            f"{path} is not byte-level, so its pipeline is unknown. Name a tokenizer.json."
        )
    merges = read_merges(merges_path)
    made = {merge.replace(" ", "") for merge in merges}
    unmade = sum(len(token.removesuffix(_WORD_END)) > 1 and token not in made for token in ids)
    if unmade > (2000 + len(ids) // 20 if merges else 0):
        raise InputError(
            f"{merges_path} makes only {len(made):,} of {len(ids):,} tokens. If it is "
            "truncated, download it again."
        )
    if marks_ends:
        return _with_word_ends(ids, merges)
    config = side_files.json(CONFIG)
    family = f"{config.get('tokenizer_class')} {side_files.json('config.json').get('model_type')}"
    is_qwen = "qwen" in family.lower()
    regex = split_patterns.QWEN2 if is_qwen else split_patterns.GPT2
    if pattern:
        regex = resolve_pattern(pattern)
    spec = byte_level_settings([regex], bpe(vocab=ids, merges=merges), "NFC" if is_qwen else None)
    if config.get("add_prefix_space") and regex == split_patterns.GPT2:
        spec["pre_tokenizer"] = {**spec["pre_tokenizer"], "add_prefix_space": True}
    usual = ("<|endoftext|>", "<s>", "<pad>", "</s>", "<unk>", "<mask>")
    spec["added_tokens"] = [added_token(ids[t], t) for t in usual if t in ids and t not in made]
    if "<s>" in ids and "</s>" in ids and "<mask>" in ids:
        frame = {"sep": ["</s>", ids["</s>"]], "cls": ["<s>", ids["<s>"]], "trim_offsets": True}
        spec["post_processor"] = {"type": "RobertaProcessing", **frame, "add_prefix_space": False}
    return spec


def _with_word_ends(ids: dict[str, int], merges: list[str]) -> Spec:
    """CLIP's pipeline. A class that the config names, as GPT-1's must, overrides it."""
    special = [token for token in ("<|startoftext|>", "<|endoftext|>", "<unk>") if token in ids]
    model = bpe(
        vocab=ids, merges=merges, end_of_word_suffix=_WORD_END, continuing_subword_prefix=""
    )
    spec = byte_level_settings(
        [split_patterns.CLIP], model | {"unk_token": next(reversed(special), None)}
    )
    spec["added_tokens"] = [added_token(ids[token], token) for token in special]
    if "\u0120" not in ids:
        decoder = {"type": "BPEDecoder", "suffix": _WORD_END}
        return spec | {"pre_tokenizer": {"type": "BertPreTokenizer"}, "decoder": decoder}
    spec["pre_tokenizer"]["pretokenizers"][0] |= {"behavior": "Removed", "invert": True}
    one_space = {"type": "Replace", "pattern": {"Regex": r"\s+"}, "content": " "}
    steps = [{"type": "NFC"}, one_space, {"type": "Lowercase"}]
    spec["normalizer"] = {"type": "Sequence", "normalizers": steps}
    spec["post_processor"] = framing(*([(t, ids[t])] for t in special[:2])) if special else None
    return spec


def read_wordpieces(tokens: list[str], config: Mapping[str, Any]) -> Spec:
    ids = {token: index for index, token in enumerate(tokens)}
    cased = any(token[:1].isupper() and token[1:].islower() for token in tokens)
    spec = wordpiece_settings(ids, config, lower_case=not cased)
    specials = sorted((ids[token], token) for token in BERT_ROLES.values() if token in ids)
    return {**spec, "added_tokens": [added_token(*special) for special in specials]}


def write_vocab_merges(vocabulary: Vocabulary) -> dict[str, bytes]:
    if not isinstance(vocabulary, Bpe):
        raise InexactError(f"it is a {vocabulary.kind} tokenizer and has no merges")
    lines = merge_lines(vocabulary)
    if lines is None or any("\r" in line or "\n" in line for line in lines):
        raise InexactError(f"{MERGES} cannot hold a merge with a space or a line break")
    listing = "\n".join(["#version: 0.2", *lines, ""])
    return {VOCAB: dump_json(vocabulary.ids), MERGES: listing.encode()}


def write_wordpieces(vocabulary: Vocabulary) -> bytes:
    tokens = vocabulary.tokens[: len(vocabulary.ids)]
    if not vocabulary.takes_longest_match or any(t is None or "\n" in t for t in tokens):
        raise InexactError(f"{WORDPIECES} holds a WordPiece vocabulary, one token a line")
    return "".join(f"{token}\n" for token in tokens).encode()
