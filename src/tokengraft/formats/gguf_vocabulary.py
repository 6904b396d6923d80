"""A tokenizer as the `tokenizer.ggml.*` keys of a GGUF file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tokengraft.errors import InputError
from tokengraft.formats.gguf_container import GgufHeader, read_gguf_header
from tokengraft.formats.implied_pipelines import (
    SPACE_MARK,
    Converted,
    InexactError,
    Spacing,
    Spec,
    added_token,
    bpe,
    byte_level_settings,
    framing,
    patterns_of,
    resolve_pattern,
    spaced_settings,
    unicode_form,
)
from tokengraft.formats.merge_order import refuse_joinable
from tokengraft.formats.scored_pieces import PieceType, ScoredPieces, padded_spellings, piece_types
from tokengraft.formats.side_files import DEFAULT, SideFiles
from tokengraft.formats.tokenizer_json import merge_names
from tokengraft.formats.vocab_files import read_wordpieces
from tokengraft.unicode.display import visible
from tokengraft.vocab import Vocabulary, is_widened, split_patterns

_KEY = "tokenizer.ggml."
_TEMPLATE = "tokenizer.chat_template"
_ROLES = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
# llama.cpp knows split patterns by name. For writing, the first name of each counts.
_LLAMA3 = "llama-bpe llama3 llama-v3 falcon3 falcon-h1 lfm2"
_PRE_TOKENIZERS: dict[str, tuple[str, ...]] = {
    name: patterns
    for names, patterns in (
        ("gpt-2 mpt olmo roberta-bpe phi-2 jais modern-bert exaone4", (split_patterns.GPT2,)),
        (f"{_LLAMA3} dbrx smaug-bpe chatglm-bpe glm4", (split_patterns.LLAMA3,)),
        ("qwen2 deepseek-r1-qwen stablelm2 hunyuan", (split_patterns.QWEN2,)),
        ("qwen35", (split_patterns.QWEN35,)),
        ("exaone-moe", (split_patterns.EXAONE_MOE,)),
        ("gpt-4o llama4 minimax-m2", (split_patterns.O200K,)),
        ("smollm command-r starcoder refact codeshell exaone", (split_patterns.GPT2_AFTER_DIGITS,)),
        ("tekken pixtral", (split_patterns.TEKKEN,)),
        ("deepseek-v3 hunyuan-dense", split_patterns.DEEPSEEK3),
        ("deepseek-coder", split_patterns.DEEPSEEK_CODER),
        ("deepseek-llm", split_patterns.DEEPSEEK_LLM),
        ("falcon", split_patterns.FALCON),
        ("default", split_patterns.LLAMA_CPP_DEFAULT),
    )
    for name in names.split()
}
_ADDS_BOS = f"{_LLAMA3} tekken pixtral".split()
_LOOKS_UP_WORDS = (*_ADDS_BOS, "glm4")


def _tokenizer_keys(header: GgufHeader) -> dict[str, Any]:
    keys = {k.removeprefix(_KEY): v for k, v in header.values.items() if k.startswith(_KEY)}
    if "tokens" not in keys:
        raise InputError(
            f"{header.path} holds no vocabulary. Of a split model, name the first file."
        )
    return keys


def read_gguf(path: Path, pattern: str | None) -> Converted:
    header = read_gguf_header(path)
    keys = _tokenizer_keys(header)
    tokens, model = keys["tokens"], keys.get("model")
    types = np.asarray(keys.get("token_type", [PieceType.NORMAL] * len(tokens))).tolist()
    warnings = []
    if model in ("llama", "t5"):
        spacing = Spacing(
            keys.get("add_space_prefix", model == "llama"),
            keys.get("remove_extra_whitespaces", False),
            bytes(keys.get("precompiled_charsmap", b"")),
        )
        pieces = ScoredPieces(model == "t5", tokens, keys["scores"].tolist(), types)
        spec, warnings = pieces.to_spec(spacing), pieces.warnings(path.name)
    elif model == "gpt2":
        spec = _read_byte_level(path, keys, types, pattern)
        if not pattern and keys.get("pre", "default") == "default":
            warnings.append(
                f"{path.name} does not say how text is split, so it is split as llama.cpp then "
                "does. Give the model's own pattern with --pattern (`pattern` in a recipe)."
            )
    elif model == "gemma4":  # characters and byte tokens as in SentencePiece, but with merges
        unknown = tokens[keys["unknown_token_id"]] if "unknown_token_id" in keys else None
        merging = _merging(keys, unk_token=unknown, fuse_unk=True, byte_fallback=True)
        spec = spaced_settings(merging, Spacing(leading_space=False))
        spec["added_tokens"] = _added_tokens(tokens, types)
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
    config: dict[str, Any] = {
        role: tokens[index] for role, index in ids.items() if index < len(tokens)
    }
    if model != "bert":
        adds_bos = keys.get("add_bos_token", model == "llama" or keys.get("pre") in _ADDS_BOS)
        adds = {"bos_token": adds_bos, "eos_token": keys.get("add_eos_token", model == "t5")}
        sides = (
            [(config[r], ids[r])] if wanted and r in config else [] for r, wanted in adds.items()
        )
        spec["post_processor"] = framing(*sides)
    templates = _templates(header)
    if templates.keys() - {DEFAULT}:
        config["chat_template"] = [{"name": n, "template": t} for n, t in templates.items()]
    elif templates:
        config["chat_template"] = templates[DEFAULT]
    return Converted(spec, config, warnings)


def _templates(header: GgufHeader) -> dict[str, str]:
    return {
        key[len(_TEMPLATE) + 1 :] or DEFAULT: text
        for key, text in header.values.items()
        if f"{key}.".startswith(f"{_TEMPLATE}.") and text
    }


def _template_keys(templates: Mapping[str, str]) -> dict[str, Any]:
    """As llama.cpp's converter stores them."""
    others = {re.sub("[^A-Za-z0-9]", "_", n): t for n, t in templates.items() if n != DEFAULT}
    keys: dict[str, Any] = {f"{_TEMPLATE}.{name}": text for name, text in others.items()}
    if others:
        keys[f"{_TEMPLATE}s"] = list(others)
    if DEFAULT in templates:
        keys[_TEMPLATE] = templates[DEFAULT]
    return keys


def _read_byte_level(
    path: Path, keys: dict[str, Any], types: list[int], pattern: str | None
) -> Spec:
    name, tokens = keys.get("pre", "default"), keys["tokens"]
    if not pattern and name not in _PRE_TOKENIZERS:
        raise InputError(
            f"{path} splits text by '{visible(str(name))}', which is not known here. Give the "
            "pattern with --pattern (`pattern` in a recipe)."
        )
    spec = byte_level_settings(
        [resolve_pattern(pattern)] if pattern else _PRE_TOKENIZERS[name],
        _merging(keys, ignore_merges=name in _LOOKS_UP_WORDS),
    )
    return {**spec, "added_tokens": _added_tokens(tokens, types)}


def _merging(keys: dict[str, Any], **options: Any) -> Spec:
    vocab = {token: index for index, token in enumerate(keys["tokens"])}
    # Of duplicate merges llama.cpp takes the first, and `tokenizers` would take the last.
    return bpe(vocab=vocab, merges=list(dict.fromkeys(keys["merges"])), **options)


def _added_tokens(tokens: list[str], types: list[int]) -> list[Spec]:
    return [
        added_token(index, token, special=kind != PieceType.USER_DEFINED)
        for index, (token, kind) in enumerate(zip(tokens, types, strict=True))
        if kind not in (PieceType.NORMAL, PieceType.BYTE)
    ]


def _vocabulary_keys(vocabulary: Vocabulary, like: object = None) -> dict[str, Any]:
    """`like` is the kind of the vocabulary that these keys will replace."""
    if vocabulary.alphabet.byte_level or like == "gemma4":
        merges = list(map(" ".join, merge_names(vocabulary)))
        types = list(map(int, piece_types(vocabulary)))
        return {
            "model": "gpt2" if vocabulary.alphabet.byte_level else like,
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


def pattern_name(vocabulary: Vocabulary) -> str | None:
    """What llama.cpp calls a byte-level tokenizer's split pattern, if it knows it."""
    try:
        patterns = patterns_of(vocabulary)
    except InexactError:
        return None
    return next((name for name, known in _PRE_TOKENIZERS.items() if known == patterns), None)


def _no_name(vocabulary: Vocabulary) -> InexactError:
    reason = "llama.cpp knows split patterns by name, and has none for "
    if is_widened(vocabulary.pipeline):
        return InexactError(f"{reason}a widened one. Adapt with `runtimes: [llama.cpp]`")
    return InexactError(f"{reason}this pattern")


def gguf_keys(vocabulary: Vocabulary) -> dict[str, Any]:
    """The vocabulary and its pipeline. Raises `InexactError` if llama.cpp cannot run them."""
    keys = _vocabulary_keys(vocabulary)
    if keys["model"] == "gpt2":
        unicode_form(vocabulary)
        patterns_of(vocabulary)  # for its reason, where a stage has no counterpart
        keys["pre"] = pattern_name(vocabulary)
        if not keys["pre"]:
            raise _no_name(vocabulary)
    else:
        spacing = Spacing.of(vocabulary)
        keys |= {"pre": "default", "add_space_prefix": bool(spacing.leading_space)}
        if keys["model"] == "t5":
            keys["remove_extra_whitespaces"] = spacing.squeezes_spaces
            keys["precompiled_charsmap"] = np.frombuffer(spacing.character_map, dtype=np.uint8)
        elif spacing.character_map or spacing.squeezes_spaces:
            raise InexactError("llama.cpp does not normalize text for BPE")
    return keys


def write_gguf(vocabulary: Vocabulary, side_files: SideFiles, output: Path) -> None:
    """A file with a vocabulary and no weights."""
    keys, named = gguf_keys(vocabulary), side_files.named_tokens
    ids = {name: vocabulary.all_ids.get(named.get(role, "")) for role, name in _ROLES.items()}
    ids["unknown"] = ids["unknown"] if vocabulary.unknown_id is None else vocabulary.unknown_id
    keys |= {f"{name}_token_id": index for name, index in ids.items() if index is not None}
    frames = [s["single"] for s in vocabulary.pipeline.processors if "single" in s]
    for name, edge in (("bos", 0), ("eos", -1)):
        keys[f"add_{name}_token"] = ids[name] is not None and any(
            "SpecialToken" in f[edge] for f in frames
        )
    other = {"general.architecture": "llama", "general.name": "vocabulary"}
    _write(
        GgufHeader(None, {}, {}), output, keys, other | _template_keys(side_files.named_templates)
    )


def write_into_gguf(
    vocabulary: Vocabulary, side_files: SideFiles, model: Path, output: Path
) -> list[str]:
    """A copy of a model of the same host, with this vocabulary and the templates that it lacks."""
    if is_widened(vocabulary.pipeline):
        raise _no_name(vocabulary)
    header = read_gguf_header(model)
    old = _tokenizer_keys(header)
    keys = _vocabulary_keys(vocabulary, old.get("model"))
    if (
        header.tensor_count
        and header.data_start + header.last_tensor_offset >= model.stat().st_size
    ):
        raise InputError(f"{model} is truncated: its tensors are missing. Download it again.")
    ordinary = [i for i, t in enumerate(vocabulary.tokens) if t and i not in vocabulary.special_ids]
    size, old_tokens = len(old["tokens"]), {t.replace(SPACE_MARK, " ") for t in old["tokens"]}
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
    # A special token may have taken a placeholder's id.
    ordinary += [
        i
        for i in vocabulary.special_ids
        if i < size and keys["tokens"][i].replace(SPACE_MARK, " ") not in old_tokens
    ]
    for key in keys.keys() & {"tokens", "token_type", "scores"}:
        merged = list(old[key]) if key in old else [0] * size
        for index in range(min(size, len(vocabulary))) if key == "scores" else ordinary:
            merged[index] = keys[key][index]
        keys[key] = merged
    name = pattern_name(vocabulary)
    if name and _PRE_TOKENIZERS.get(old.get("pre", "default")) != _PRE_TOKENIZERS[name]:
        is_unknown_here = old.get("pre", "default") not in _PRE_TOKENIZERS
        if name in split_patterns.KEEPING_MARKS or not is_unknown_here:
            keys["pre"] = name
            # Some names add a leading token by themselves, and the new one may not.
            keys["add_bos_token"] = old.get("add_bos_token", old.get("pre") in _ADDS_BOS)
    theirs, ours = _templates(header), side_files.named_templates
    _write(header, output, keys, _template_keys(ours | theirs))
    return [
        f"{model} has another chat template '{name}' than the tokenizer, and keeps its own."
        for name in theirs
        if ours.get(name, theirs[name]).split() != theirs[name].split()
    ]
