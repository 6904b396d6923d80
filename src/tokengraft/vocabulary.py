"""A tokenizer as a frozen value. Edits return new values."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, cast

import numpy as np

from tokengraft.alphabet import BYTE_CHARACTERS, FALLBACK_TOKENS, Alphabet, readable, visible
from tokengraft.scripts import scripts_of_tokens

Kind = Literal["BPE", "Unigram", "WordPiece"]
Merge = tuple[int, int, int]  # the ids of the left part, the right part and the result


def merge_array(merges: Iterable[Merge]) -> np.ndarray:
    return np.array(list(merges), dtype=np.int32).reshape(-1, 3)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    kind: Kind
    settings: Mapping[str, Any]  # tokenizer.json without its vocabulary and merges
    alphabet: Alphabet
    tokens: Sequence[str | None]  # spellings by id; None where the model has no such id
    texts: Sequence[bytes | None]  # what each spelling stands for
    merges: np.ndarray  # rows of `Merge`, in rank order
    scores: np.ndarray  # by id; only Unigram uses them

    @classmethod
    def build(
        cls,
        kind: Kind,
        settings: Mapping[str, Any],
        tokens: Sequence[str | None],
        merges: np.ndarray | None = None,
        scores: Sequence[float] | None = None,
    ) -> "Vocabulary":
        alphabet = Alphabet.of(settings)
        # Ids of added tokens may lie past the model's own, and must not be handed out again.
        size = max((added["id"] + 1 for added in settings.get("added_tokens") or ()), default=0)
        tokens = [*tokens, *[None] * (size - len(tokens))]
        padded_scores = np.zeros(len(tokens))
        if scores is not None:
            padded_scores[: len(scores)] = scores
        return cls(
            kind,
            settings,
            alphabet,
            tokens,
            alphabet.texts(tokens),
            merge_array(()) if merges is None else merges,
            padded_scores,
        )

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def ids(self) -> dict[str, int]:
        ids = dict(zip(self.tokens, range(len(self.tokens)), strict=True))
        ids.pop(None, None)
        return cast(dict[str, int], ids)

    @cached_property
    def scripts(self) -> list[frozenset[str]]:
        texts = list(self.texts)
        for index in self.reserved:
            texts[index] = None
        return scripts_of_tokens(texts)

    @property
    def model(self) -> Mapping[str, Any]:
        model: Mapping[str, Any] = self.settings["model"]
        return model

    @property
    def added_tokens(self) -> Sequence[Mapping[str, Any]]:
        return self.settings.get("added_tokens") or ()

    @property
    def byte_fallback(self) -> bool:
        """Whether every character that has no token can be spelled in <0xNN> tokens."""
        needed = FALLBACK_TOKENS[0x80:0xC0] + FALLBACK_TOKENS[0xC2:0xF5]
        return bool(self.model.get("byte_fallback")) and all(name in self.ids for name in needed)

    @property
    def unknown_id(self) -> int | None:
        if self.kind == "Unigram":
            return self.model.get("unk_id")
        return self.ids.get(self.model.get("unk_token"))  # type: ignore[arg-type]

    @cached_property
    def special_ids(self) -> frozenset[int]:
        """Added tokens, which are matched before the model runs, and the unknown token."""
        ids = {self.ids.get(added["content"], added["id"]) for added in self.added_tokens}
        return frozenset(ids if self.unknown_id is None else ids | {self.unknown_id})

    @cached_property
    def byte_ids(self) -> frozenset[int]:
        names: Iterable[str] = FALLBACK_TOKENS if self.model.get("byte_fallback") else ()
        if self.alphabet.byte_level:
            before, after = self.alphabet.continuation, self.alphabet.word_end
            forms = {("", ""), (before, ""), ("", after), (before, after)}
            names = [*names, *(a + c + z for c in BYTE_CHARACTERS for a, z in forms)]
        return frozenset(self.ids[name] for name in names if name in self.ids)

    @cached_property
    def reserved(self) -> frozenset[int]:
        return self.special_ids | self.byte_ids

    @cached_property
    def all_ids(self) -> dict[str, int]:
        """Every spelling with its id, added tokens included."""
        return self.ids | {
            a["content"]: a["id"] for a in self.added_tokens if a["content"] not in self.ids
        }

    @cached_property
    def spellings(self) -> list[str | None]:
        """`tokens`, with the added tokens filled in."""
        spellings = list(self.tokens)
        for added in self.added_tokens:
            if spellings[added["id"]] is None:
                spellings[added["id"]] = added["content"]
        return spellings

    @cached_property
    def fingerprint(self) -> str:
        """A hash of which id means which token, whatever file the vocabulary came from."""
        listing = json.dumps(self.spellings, ensure_ascii=False, separators=(",", ":"))
        return hashlib.sha256(listing.encode()).hexdigest()

    def display(self, token_id: int) -> str:
        """A token as people read it."""
        text = self.texts[token_id]
        if text and token_id in self.byte_ids and not self.alphabet.byte_level:
            text = bytes([int(text[3:5], 16)])
        if text is None or token_id in self.special_ids:
            return visible(self.spellings[token_id] or "")
        return readable(text)

    def without(self, victims: Collection[int]) -> "Vocabulary":
        """The vocabulary less these tokens and every merge that names or makes one."""
        tokens, texts = list(self.tokens), list(self.texts)
        for victim in victims:
            tokens[victim] = texts[victim] = None
        gone = np.zeros(len(self), dtype=bool)
        gone[list(victims)] = True
        merges = self.merges[~gone[self.merges].any(axis=1)]
        return replace(self, tokens=tokens, texts=texts, merges=merges)

    def extended(
        self, texts: Sequence[bytes], merges: Iterable[Merge] = (), scores: Sequence[float] = ()
    ) -> "Vocabulary":
        """The vocabulary with more tokens at the next ids, and more merges at the last ranks."""
        return replace(
            self,
            tokens=[*self.tokens, *map(self.alphabet.spelling, texts)],
            texts=[*self.texts, *texts],
            merges=np.concatenate([self.merges, merge_array(merges)]),
            scores=np.concatenate([self.scores, scores if len(scores) else np.zeros(len(texts))]),
        )

    def settled_into(self, host: "Vocabulary") -> tuple["Vocabulary", list[int]]:
        """Move the tokens past the host's ids into its freed ids, and say where each went.

        A spelling that the host had takes its old id again.
        """
        size = len(host)
        newcomers = self.tokens[size:]
        returning = {host.ids[token] for token in newcomers if token in host.ids}
        freed = [i for i in range(size) if self.tokens[i] is None and host.tokens[i] is not None]
        if len(freed) != len(newcomers):
            raise ValueError(f"{len(newcomers)} new tokens do not fit {len(freed)} freed ids")
        vacant = (index for index in freed if index not in returning)
        places = [host.ids[token] if token in host.ids else next(vacant) for token in newcomers]
        tokens, texts = list(self.tokens[:size]), list(self.texts[:size])
        for temporary, place in enumerate(places, size):
            tokens[place], texts[place] = self.tokens[temporary], self.texts[temporary]
        scores = self.scores[:size].copy()
        scores[places] = self.scores[size:]
        final_ids = np.array([*range(size), *places], dtype=np.int32)
        merges = final_ids[self.merges]
        return replace(self, tokens=tokens, texts=texts, merges=merges, scores=scores), places
