"""The real `tokenizers` engine, which has the last word on what a tokenizer does."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cache
from typing import Any

from tokenizers import Tokenizer, models

from tokengraft.errors import InputError, first_line

_BATCH_TEXTS = 10_000
_GROUP = 128
_BATCH_CHARACTERS = 500_000  # an encoding takes some hundred bytes per token


class Failed(list[int]):
    """The ids of a text that the model cannot spell: none, or only those of a part of it."""


class RefusedError(InputError):
    """The tokenizers library cannot load a tokenizer."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem} `tokengraft audit` lists what is broken in it.")
        self.problem = problem


def is_panic(error: BaseException) -> bool:
    """A panic in Rust is no `Exception`, and its class cannot be imported."""
    return type(error).__name__ == "PanicException"


@contextmanager
def refusing_panics(name: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if is_panic(error):
            raise panic_refusal(name, error) from None
        raise


def panic_refusal(name: str, error: BaseException) -> InputError:
    remedy = (
        "A pattern in it backtracks without end. Simplify the pattern"
        if "retry-limit" in str(error)
        else "Check its normalizer, pre-tokenizer and decoder, or download it again"
    )
    return InputError(f"{name}: the tokenizers library crashes ({first_line(error)}). {remedy}.")


def parse_tokenizer(source: bytes, name: str) -> Tokenizer:
    try:
        tokenizer: Tokenizer = Tokenizer.from_buffer(source)
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a panic in Rust is no `Exception`
        problem = f"{name}: the tokenizers library refuses it ({first_line(error)})."
        raise RefusedError(problem) from None
    return tokenizer


class Engine:
    """A tokenizer that encodes whole texts, with no padding, truncation or dropout."""

    def __init__(self, source: bytes, name: str) -> None:
        self.name = name
        self.tokenizer = tokenizer = parse_tokenizer(source, name)
        dropout = getattr(tokenizer.model, "dropout", None)
        self._configured = (tokenizer.padding, tokenizer.truncation, dropout)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if dropout:
            tokenizer.model.dropout = None

    def as_configured(self) -> Tokenizer:
        """Hand over the tokenizer as its file has it. This engine is of no use afterwards."""
        padding, truncation, dropout = self._configured
        if padding:
            self.tokenizer.enable_padding(**padding)
        if truncation:
            self.tokenizer.enable_truncation(**truncation)
        if dropout:
            self.tokenizer.model.dropout = dropout
        return self.tokenizer

    def cutting_by(self, pre_tokenizer: Any) -> "Engine":
        """The same model and normalizer behind another pre-tokenizer, without the added tokens."""
        other = copy(self)
        other.tokenizer = Tokenizer(self.tokenizer.model)
        other.tokenizer.normalizer = self.tokenizer.normalizer
        other.tokenizer.pre_tokenizer = pre_tokenizer
        other.tokenizer.decoder = self.tokenizer.decoder
        return other

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return list(self.iterate(texts))

    def iterate(self, texts: Sequence[str]) -> Iterator[list[int]]:
        """The ids of each text. They are a `Failed` where the model cannot spell it."""
        is_lost = cache(self._is_lost) if self._drops_unknown() else None
        for batch in _batches(texts):
            with refusing_panics(self.name):
                try:
                    encodings = self.tokenizer.encode_batch_fast(batch, add_special_tokens=False)
                    rows: Iterator[list[int]] = (encoding.ids for encoding in encodings)
                except Exception:  # a model without its unknown token fails on unknown characters
                    rows = iter(list(map(self._encode_or_fail, batch)))
            for text, ids in zip(batch, rows, strict=True):
                yield Failed(ids) if is_lost and any(map(is_lost, set(text))) else ids

    def _encode_or_fail(self, text: str) -> list[int]:
        try:
            ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False).ids
        except Exception:
            return Failed()
        return ids

    def _drops_unknown(self) -> bool:
        """A BPE with no unknown token and no bytes leaves out what it cannot spell, in silence."""
        model, id_of = self.tokenizer.model, self.tokenizer.token_to_id
        if not isinstance(model, models.BPE) or model.unk_token or model.byte_fallback:
            return False
        return id_of("\u0120") is None or id_of("\u010a") is None  # a space and a break as bytes

    def _is_lost(self, character: str) -> bool:
        normalizer = self.tokenizer.normalizer
        with refusing_panics(self.name):
            text = normalizer.normalize_str(character) if normalizer else character
        return not character.isspace() and not all(c.isspace() or self.pieces(c) for c in text)

    def decode(self, encodings: Sequence[Sequence[int]]) -> list[str]:
        if self.tokenizer.decoder is None:  # the engine would put a space between all tokens
            return ["".join(map(self.tokenizer.id_to_token, ids)) for ids in encodings]
        with refusing_panics(self.name):
            texts: list[str] = self.tokenizer.decode_batch(encodings, skip_special_tokens=False)
        return texts

    def pieces(self, spelling: str) -> list[int]:
        """What the model alone makes of a spelling."""
        try:
            return [piece.id for piece in self.tokenizer.model.tokenize(spelling)]
        except Exception:
            return Failed()

    def all_pieces(self, spellings: list[str]) -> list[list[int]]:
        """`pieces` of each, on every core."""
        try:
            return [e.ids for e in Tokenizer(self.tokenizer.model).encode_batch_fast(spellings)]
        except Exception:
            return list(map(self.pieces, spellings))

    def not_built(self, tokens: Mapping[str, int]) -> list[str]:
        """The tokens that the model does not make of their own spelling, look-up aside."""
        model = self.tokenizer.model
        looks_up = getattr(model, "ignore_merges", False)
        if looks_up:
            model.ignore_merges = False
        try:
            spellings = list(tokens)
            groups = [spellings[i : i + _GROUP] for i in range(0, len(spellings), _GROUP)]
            suspects = (t for group in _wrong_groups(model, groups, tokens) for t in group)
            return [token for token in suspects if self.pieces(token) != [tokens[token]]]
        finally:
            if looks_up:
                model.ignore_merges = True


def _wrong_groups(
    model: Any, groups: list[list[str]], ids: Mapping[str, int]
) -> Iterator[list[str]]:
    """The groups in which some spelling does not encode to its own id.

    Each group goes to the bare model as one pre-tokenized sentence, which it encodes on every core.
    """
    bare = Tokenizer(model)
    for start in range(0, len(groups), _GROUP):
        batch = groups[start : start + _GROUP]
        try:
            encodings = bare.encode_batch_fast(batch, is_pretokenized=True)
        except Exception:
            yield from batch
        else:
            yield from (
                g for g, e in zip(batch, encodings, strict=True) if e.ids != [ids[t] for t in g]
            )


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for text in texts:
        batch.append(text)
        size += len(text)
        if len(batch) == _BATCH_TEXTS or size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
