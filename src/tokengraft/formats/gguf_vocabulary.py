"""A tokenizer as the `tokenizer.ggml.*` keys of a GGUF file."""

from pathlib import Path
from typing import Any

import numpy as np

from tokengraft.errors import InputError
from tokengraft.formats.gguf_container import GgufHeader, read_header
from tokengraft.formats.pipelines import (
    SPACE_MARK,
    InexactError,
    Spacing,
    Spec,
    added_token,
    bpe,
    byte_level_settings,
    framing,
    patterns_of,
    resolve_pattern,
    unicode_form,
)
from tokengraft.formats.priorities import refuse_joinable
from tokengraft.formats.scored_pieces import PieceType, ScoredPieces, padded_spellings, piece_types
from tokengraft.formats.side_files import SideFiles
from tokengraft.formats.tokenizer_json import merge_names
from tokengraft.formats.vocab_files import read_wordpieces
from tokengraft.unicode.display import visible
from tokengraft.vocab import Vocabulary, split_patterns

_KEY = "tokenizer.ggml."
_ROLES = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
# llama.cpp knows split patterns by name. For writing, the first name of each counts.
_PRE_TOKENIZERS = {
    **dict.fromkeys(("gpt-2", "mpt", "olmo", "roberta-bpe", "phi-2"), (split_patterns.GPT2,)),
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3", "dbrx"), (split_patterns.LLAMA3,)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen", "stablelm2"), (split_patterns.QWEN2,)),
    **dict.fromkeys(("gpt-4o", "llama4"), (split_patterns.O200K,)),
    **dict.fromkeys(
        ("smollm", "command-r", "starcoder", "refact"), (split_patterns.GPT2_AFTER_DIGITS,)
    ),
    "tekken": (split_patterns.TEKKEN,),
    "deepseek-v3": split_patterns.DEEPSEEK3,
}
_LOOKS_UP_WORDS = ("llama-bpe", "llama3", "llama-v3", "tekken")


def _tokenizer_keys(header: GgufHeader) -> dict[str, Any]:
    keys = {k.removeprefix(_KEY): v for k, v in header.values.items() if k.startswith(_KEY)}
    if "tokens" not in keys:
        raise InputError(
            f"{header.path} holds no vocabulary. Of a split model, name the first file."
        )
    return keys


def read_gguf(path: Path, pattern: str | None) -> tuple[Spec, dict[str, str]]:
    """The tokenizer, and what belongs in its config."""
    header = read_header(path)
    keys = _tokenizer_keys(header)
    tokens, model = keys["tokens"], keys.get("model")
    types = np.asarray(keys.get("token_type", [PieceType.NORMAL] * len(tokens))).tolist()
    if model in ("llama", "t5"):
        spacing = Spacing(
            keys.get("add_space_prefix", model == "llama"),
            keys.get("remove_extra_whitespaces", False),
            bytes(keys.get("precompiled_charsmap", b"")),
        )
        spec = ScoredPieces(model == "t5", tokens, keys["scores"].tolist(), types).to_spec(spacing)
    elif model == "gpt2":
        spec = _read_byte_level(path, keys, types, pattern)
    elif model == "bert":  # there a mark starts a word, where WordPiece marks what continues one
        marked = (
            t[1:] if t[:1] == SPACE_MARK else t if t[:1] + t[-1:] == "[]" else "##" + t
            for t in tokens
        )
        spec = read_wordpieces(list(marked), {"do_lower_case": True})
    else:
        raise InputError(
            f"{path} holds an unsupported tokenizer ({visible(str(model))}). Name its "
            "tokenizer.json."
        )
    ids = {role: keys.get(f"{name}_token_id", len(tokens)) for role, name in _ROLES.items()}
    config = {role: tokens[index] for role, index in ids.items() if index < len(tokens)}
    if model != "bert":
        adds_bos = keys.get("add_bos_token", model == "llama" or keys.get("pre") in _LOOKS_UP_WORDS)
        adds = {"bos_token": adds_bos, "eos_token": keys.get("add_eos_token")}
        sides = (
            [(config[r], ids[r])] if wanted and r in config else [] for r, wanted in adds.items()
        )
        spec["post_processor"] = framing(*sides)
    if template := header.values.get("tokenizer.chat_template"):
        config["chat_template"] = template
    return spec, config


def _read_byte_level(
    path: Path, keys: dict[str, Any], types: list[int], pattern: str | None
) -> Spec:
    name, tokens = keys.get("pre"), keys["tokens"]
    if not pattern and name not in _PRE_TOKENIZERS:
        raise InputError(
            f"{path} splits text by '{visible(str(name))}', which is not known here. Give the "
            "pattern with --pattern (`pattern` in a recipe)."
        )
    vocab = {token: index for index, token in enumerate(tokens)}
    model = bpe(vocab=vocab, merges=keys["merges"], ignore_merges=name in _LOOKS_UP_WORDS)
    spec = byte_level_settings(
        [resolve_pattern(pattern)] if pattern else _PRE_TOKENIZERS[str(name)], model
    )
    spec["added_tokens"] = [
        added_token(index, token, special=kind != PieceType.USER_DEFINED)
        for index, (token, kind) in enumerate(zip(tokens, types, strict=True))
        if kind in (PieceType.CONTROL, PieceType.USER_DEFINED, PieceType.UNUSED)
    ]
    return spec


def _vocabulary_keys(vocabulary: Vocabulary) -> dict[str, Any]:
    if vocabulary.alphabet.byte_level:
        merges = list(map(" ".join, merge_names(vocabulary)))
        types = list(map(int, piece_types(vocabulary)))
        return {
            "model": "gpt2",
            "tokens": padded_spellings(vocabulary),
            "token_type": types,
            "merges": merges,
        }
    scored = ScoredPieces.of(vocabulary)
    if not scored.unigram:
        refuse_joinable(vocabulary)
        if not vocabulary.byte_fallback:
            raise InexactError("it has no byte fallback, on which llama.cpp relies")
    return {
        "model": "t5" if scored.unigram else "llama",
        "tokens": list(scored.pieces),
        "token_type": list(map(int, scored.types)),
        "scores": list(scored.scores),
    }


def _write(header: GgufHeader, output: Path, keys: dict[str, Any], other: dict[str, Any]) -> None:
    for key, kind in (("token_type", np.int32), ("scores", np.float32)):
        if key in keys:
            keys[key] = np.array(keys[key], dtype=kind)
    header.write(output, {**other, **{_KEY + key: value for key, value in keys.items()}})


def write_gguf(vocabulary: Vocabulary, side_files: SideFiles, output: Path) -> None:
    """A file with a vocabulary and no weights."""
    keys = _vocabulary_keys(vocabulary)
    if keys["model"] == "gpt2":
        unicode_form(vocabulary)
        patterns = patterns_of(vocabulary)
        keys["pre"] = next(
            (name for name, known in _PRE_TOKENIZERS.items() if known == patterns), None
        )
        if not keys["pre"]:
            raise InexactError(
                "llama.cpp knows split patterns by name, and has no name for its one"
            )
    else:
        spacing = Spacing.of(vocabulary)
        keys |= {"pre": "default", "add_space_prefix": bool(spacing.leading_space)}
        if keys["model"] == "t5":
            keys["remove_extra_whitespaces"] = spacing.squeezes_spaces
            keys["precompiled_charsmap"] = np.frombuffer(spacing.character_map, dtype=np.uint8)
        elif spacing.character_map or spacing.squeezes_spaces:
            raise InexactError("llama.cpp does not normalize text for BPE")
    named = side_files.named_tokens
    ids = {name: vocabulary.all_ids.get(named.get(role, "")) for role, name in _ROLES.items()}
    ids["unknown"] = ids["unknown"] if vocabulary.unknown_id is None else vocabulary.unknown_id
    keys |= {f"{name}_token_id": index for name, index in ids.items() if index is not None}
    frames = [s["single"] for s in vocabulary.pipeline.processors if "single" in s]
    for name, edge in (("bos", 0), ("eos", -1)):
        keys[f"add_{name}_token"] = ids[name] is not None and any(
            "SpecialToken" in f[edge] for f in frames
        )
    other = {"general.architecture": "llama", "general.name": "vocabulary"}
    if templates := side_files.chat_templates:
        other["tokenizer.chat_template"] = templates[0]
    _write(GgufHeader(None, {}, {}), output, keys, other)


def write_into_gguf(vocabulary: Vocabulary, model: Path, output: Path) -> None:
    """A copy of a model of the same host, with this vocabulary in place of its own."""
    header = read_header(model)
    old, keys = _tokenizer_keys(header), _vocabulary_keys(vocabulary)
    if (
        header.tensor_count
        and header.data_start + header.last_tensor_offset >= model.stat().st_size
    ):
        raise InputError(f"{model} is truncated: its tensors are missing. Download it again.")
    ordinary = [i for i, t in enumerate(vocabulary.tokens) if t and i not in vocabulary.special_ids]
    size = len(old["tokens"])
    # Surgery moves no token, and never touches those for bytes.
    moved = any(vocabulary.ids.get(t, i) != i for i, t in enumerate(old["tokens"]) if t.strip())
    if (
        old.get("model") != keys["model"]
        or ordinary[-1] >= size
        or moved
        or size > 1.2 * len(vocabulary) + 1024
    ):
        raise InputError(
            f"{model} was not made from this tokenizer's host: their ids differ. Name the "
            "host's GGUF."
        )
    for key in keys.keys() & {"tokens", "token_type", "scores"}:
        merged = list(old[key]) if key in old else [0] * size
        for index in range(min(size, len(vocabulary))) if key == "scores" else ordinary:
            merged[index] = keys[key][index]
        keys[key] = merged
    _write(header, output, keys, {})
