"""The real `tokenizers` engine, which has the last word on what a tokenizer does."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokenizers import Tokenizer

from tokengraft.errors import InputError, first_line

_BATCH_TEXTS = 10_000
_GROUP = 128
_BATCH_CHARACTERS = 500_000  # an encoding takes some hundred bytes per token


def parse_tokenizer(source: bytes, name: str) -> Tokenizer:
    try:
        tokenizer: Tokenizer = Tokenizer.from_buffer(source)
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a panic in Rust is no `Exception`
        raise InputError(
            f"{name}: the tokenizers library refuses it ({first_line(error)}). "
            "`tokengraft audit` lists what is broken in it."
        ) from None
    return tokenizer


class Engine:
    """A tokenizer that encodes whole texts, with no padding, truncation or dropout."""

    def __init__(self, source: bytes, name: str) -> None:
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

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return list(self.iterate(texts))

    def iterate(self, texts: Sequence[str]) -> Iterator[list[int]]:
        for batch in _batches(texts):
            try:
                encodings = self.tokenizer.encode_batch_fast(batch, add_special_tokens=False)
            except Exception:  # a model without its unknown token fails on unknown characters
                yield from map(self._encode_or_nothing, batch)
            else:
                yield from (encoding.ids for encoding in encodings)

    def _encode_or_nothing(self, text: str) -> list[int]:
        try:
            ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False).ids
        except Exception:
            return []
        return ids

    def decode(self, encodings: Sequence[Sequence[int]]) -> list[str]:
        if self.tokenizer.decoder is None:  # the engine would put a space between all tokens
            return ["".join(map(self.tokenizer.id_to_token, ids)) for ids in encodings]
        texts: list[str] = self.tokenizer.decode_batch(encodings, skip_special_tokens=False)
        return texts

    def pieces(self, spelling: str) -> list[int]:
        """What the model alone makes of a spelling."""
        try:
            return [piece.id for piece in self.tokenizer.model.tokenize(spelling)]
        except Exception:
            return []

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
    """Put spellings to the bare model as the words of sentences, which it does on every core."""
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
