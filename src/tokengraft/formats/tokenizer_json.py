"""tokenizer.json to and from a `Vocabulary`, noting whatever is broken in it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from tokengraft.arrays import Ragged, Tally, spans
from tokengraft.errors import InputError, first_line
from tokengraft.files import dump_json
from tokengraft.unicode.alphabet import MAX_TOKEN_CHARACTERS
from tokengraft.unicode.display import visible
from tokengraft.vocab import Bpe, Pipeline, Unigram, Vocabulary, WordPiece
from tokengraft.vocab.numbering import engine_ids, is_sparse

MAX_IDS = 5_000_000


@dataclass(frozen=True)
class Fault:
    """Something wrong with a tokenizer's structure. A fatal one makes its ids untrustworthy."""

    kind: str
    message: str
    fatal: bool = False
    of_added_token: bool = False
    # What is at fault, such as a file or a key. It stays the same while a repair changes the ids.
    subject: str = ""


def read_vocabulary(spec: Any, name: str) -> tuple[Vocabulary, list[Fault]]:
    if not isinstance(spec, dict) or not isinstance(spec.get("model"), dict):
        raise InputError(f"{name} is not a tokenizer: it has no `model`. Name a tokenizer.json.")
    try:
        return _read(spec, name)
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(
            f"{name} is not a well-formed tokenizer ({type(error).__name__}: "
            f"{visible(first_line(error))}). Save it again with the tokenizers library."
        ) from None


def _kind(model: Mapping[str, Any], name: str) -> type[Vocabulary]:
    kind = model.get("type")
    if kind == "BPE" or (kind is None and "merges" in model):
        return Bpe
    if kind == "Unigram" or (kind is None and isinstance(model.get("vocab"), list)):
        return Unigram
    if kind == "WordPiece" or (kind is None and "continuing_subword_prefix" in model):
        return WordPiece
    raise InputError(
        f"{name} holds an unsupported model ({visible(str(kind or 'WordLevel'))[:40]}). "
        "Use a BPE, Unigram or WordPiece tokenizer."
    )


def _read(spec: dict[str, Any], name: str) -> tuple[Vocabulary, list[Fault]]:
    model, faults = spec["model"], list[Fault]()
    kind = _kind(model, name)
    scores, merges = list[float](), np.empty((0, 3), dtype=np.int32)
    tokens: Sequence[str | None]
    if kind is Unigram:
        tokens = [piece for piece, _ in model["vocab"]]
        scores = [float(score) for _, score in model["vocab"]]
        ids = {piece: index for index, (piece, _) in enumerate(model["vocab"])}
        if len(ids) < len(tokens):
            repeated = [token for token, times in Counter(tokens).items() if times > 1]
            faults += [Fault("id-clash", f"{_quoted(t)} has two ids", True) for t in repeated]
    else:
        ids = model["vocab"]
        tokens = _tokens_by_id(ids, name, faults)
    if max(map(len, ids), default=0) > MAX_TOKEN_CHARACTERS:
        raise InputError(
            f"{name} has a token of more than {MAX_TOKEN_CHARACTERS:,} characters, which is the "
            "limit. Check that it is the right file."
        )
    stub = {**model, "vocab": None}
    if kind is Bpe:
        merges = _merge_ids(model["merges"], ids, model, faults)
        # Older readers know only the "a b" form, so a host that has it keeps it.
        stub["merges"] = str if model["merges"] and isinstance(model["merges"][0], str) else list
    _check_added(spec.get("added_tokens") or (), ids, tokens, name, faults)
    pipeline = Pipeline({**spec, "model": stub})
    size = max([len(tokens), *(added["id"] + 1 for added in pipeline.added_tokens)])
    if kind is not Unigram and is_sparse(size, len(ids)):
        vocabulary = _scattered(kind, pipeline, ids, tokens, merges, size)
    else:
        vocabulary = kind.build(pipeline, tokens, merges, scores)
    if empty := vocabulary.spellings.count(None):
        holes = (index for index, token in enumerate(vocabulary.spellings) if token is None)
        listed = ", ".join(map(str, islice(holes, min(empty, 8))))
        if empty > 8:
            listed += ", ..."
        faults.append(Fault("id-hole", f"{empty:,} ids have no token: {listed}", subject="holes"))
    return vocabulary, faults


def _scattered(
    kind: type[Vocabulary],
    pipeline: Pipeline,
    ids: Mapping[str, int],
    tokens: Sequence[str | None],
    merges: np.ndarray,
    size: int,
) -> Vocabulary:
    """What `Vocabulary.build` gives, with work per token and none per hole."""
    held = {token: index for token, index in ids.items() if tokens[index] == token}
    texts: list[bytes | None] = [None] * size
    for index, text in zip(held.values(), pipeline.alphabet.texts(list(held)), strict=True):
        texts[index] = text
    tokens = [*tokens, *[None] * (size - len(tokens))]
    vocabulary = kind(pipeline, tokens, texts, merges, np.zeros(size))
    vars(vocabulary)["ids"] = dict(sorted(held.items(), key=lambda item: item[1]))
    return vocabulary


def _quoted(token: object) -> str:
    return f"'{visible(str(token))}'"


def _check_id(index: Any, name: str) -> None:
    if not isinstance(index, int) or not 0 <= index < MAX_IDS:
        raise InputError(
            f"{name} has the token id {visible(repr(index))[:40]}; ids run from 0 to {MAX_IDS:,}. "
            "Check that it is the right file."
        )


def _tokens_by_id(ids: Mapping[str, int], name: str, faults: list[Fault]) -> list[str | None]:
    if not ids:
        raise InputError(f"{name} has an empty vocabulary. Name a trained tokenizer.")
    _check_id(min(ids.values()), name)
    _check_id(max(ids.values()), name)
    tokens: list[str | None] = [None] * (max(ids.values()) + 1)
    for token, index in ids.items():
        if tokens[index] is None:
            tokens[index] = token
        else:
            message = f"id {index} is both {_quoted(tokens[index])} and {_quoted(token)}"
            faults.append(Fault("id-clash", message, True))
    return tokens


def _sides(merges: Sequence[Any]) -> Ragged:
    """The left and the right part of each merge in turn, as rows of bytes."""
    if merges and isinstance(merges[0], str):
        lines = Ragged.of_texts(merges)
        spaces = np.flatnonzero(lines.values == ord(" "))
        if np.array_equal(np.searchsorted(spaces, lines.offsets), np.arange(len(merges) + 1)):
            rank = np.arange(len(merges))
            offsets = np.insert(lines.offsets, rank + 1, spaces)
            return Ragged(np.delete(lines.values, spaces), offsets - np.arange(len(offsets)) // 2)
    elif set(map(len, merges)) <= {2}:
        return Ragged.of_texts(list(chain.from_iterable(merges)))
    raise ValueError("a merge does not have two parts")


def _merge_ids(
    merges: Sequence[Any], ids: Mapping[str, int], model: Mapping[str, Any], faults: list[Fault]
) -> np.ndarray:
    """The usable merges. Of duplicates the last stays, as in `tokenizers`."""
    skip = len((model.get("continuing_subword_prefix") or "").encode())
    if merges and isinstance(merges[0], str):
        merges = [line for line in merges if not line.startswith("#version")]
    sides = _sides(merges)
    results = Ragged(sides.values, sides.offsets[::2])
    if skip:
        marks = spans(sides.offsets[1::2], np.minimum(sides.lengths[1::2], skip))
        results = results.where(np.bincount(marks, minlength=len(sides.values)) == 0)
    tally = Tally()  # it numbers the tokens first, and any other text after them
    tally.add(Ragged.of_texts(ids))
    numbers = np.column_stack([tally.add(sides).reshape(-1, 2), tally.add(results)])
    rows = np.array([*ids.values(), -1], dtype=np.int32)[np.minimum(numbers, len(ids))]

    def named(rank: int) -> list[str]:
        parts = [
            *sides.part(2 * rank, 2 * rank + 2).byte_rows(),
            *results.part(rank, rank + 1).byte_rows(),
        ]
        return [_quoted(part.decode(errors="replace")) for part in parts]

    usable: np.ndarray = rows.min(axis=1, initial=0) >= 0
    for rank in np.flatnonzero(~usable).tolist():
        names = named(rank)
        message = f"merge {names[0]} + {names[1]} needs {names[rows[rank].argmin()]}, not a token"
        faults.append(Fault("missing-token", message, True))
    ranks = np.flatnonzero(usable)[::-1]
    _, last = np.unique(rows[ranks, 0].astype(np.int64) << 32 | rows[ranks, 1], return_index=True)
    for rank in np.sort(np.delete(ranks, last)).tolist():
        message = f"merge {' + '.join(named(rank)[:2])} is listed again; runtimes disagree"
        faults.append(Fault("duplicate-merge", message + " on which one counts"))
        usable[rank] = False
    kept: np.ndarray = rows[usable]
    return kept


def _check_added(
    added_tokens: Sequence[Mapping[str, Any]],
    ids: Mapping[str, int],
    tokens: Sequence[str | None],
    name: str,
    faults: list[Fault],
) -> None:
    given = engine_ids(added_tokens, ids)
    for added in added_tokens:
        content, declared = added["content"], added["id"]
        _check_id(declared, name)
        if not isinstance(content, str):
            raise TypeError("an added token's content is not text")
        actual = given[content]
        owner = tokens[actual] if actual < len(tokens) else None
        if owner not in (None, content):
            message = f"added token {_quoted(content)} gets id {actual}, as does {_quoted(owner)}"
            faults.append(Fault("id-clash", message, True, of_added_token=True))
        elif actual != declared:
            message = f"added token {_quoted(content)} declares id {declared} but gets {actual}"
            faults.append(Fault("stale-id", message, True, subject=content))


def merge_names(vocabulary: Vocabulary) -> Iterator[tuple[str, str]]:
    tokens = np.array(vocabulary.tokens, dtype=object)
    return zip(*(tokens[vocabulary.merges[:, side]].tolist() for side in (0, 1)), strict=True)


def merge_lines(vocabulary: Vocabulary) -> list[str] | None:
    """The merges in the "a b" form, or None if one of them would not survive it."""
    lines = list(map(" ".join, merge_names(vocabulary)))
    joined = "\0" + "\0".join(lines)
    return lines if joined.count(" ") == len(lines) and "\0#version" not in joined else None


def write_tokenizer(vocabulary: Vocabulary) -> bytes:
    model = {**vocabulary.pipeline.options, "vocab": vocabulary.listing()}
    if isinstance(vocabulary, Bpe):
        lines = merge_lines(vocabulary) if model.get("merges") is str else None
        model["merges"] = lines or list(merge_names(vocabulary))
    return dump_json({**vocabulary.pipeline.settings, "model": model})
