"""The special tokens that a model expects around a text."""

from collections.abc import Sequence
from typing import Any

from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.vocab import Engine

Frame = tuple[Sequence[int], Sequence[int]]  # the ids before and after a text


def frame_of(engine: Engine) -> Frame:
    """What the post-processor puts around a text."""
    encoding = engine.tokenizer.encode("a")
    own = [n for n, is_special in enumerate(encoding.special_tokens_mask) if not is_special]
    return encoding.ids[: min(own, default=0)], encoding.ids[max(own, default=-1) + 1 :]


def leading_id(tokenizer: LoadedTokenizer, config: Any) -> int:
    """What stands before a document: the tokenizer's own first token, or else its separator.

    A bare tokenizer.json names neither, so the model's `config` is asked next. Id 0 may be padding.
    """
    if specials := tokenizer.engine.tokenizer.encode("", add_special_tokens=True).ids:
        return int(specials[0])
    ids = tokenizer.vocabulary.all_ids
    named = tokenizer.side_files.named_tokens
    tokens = ("<|endoftext|>", named.get("bos_token"), named.get("eos_token"))
    choices = [ids[token] for token in tokens if token in ids]
    choices.append(getattr(config, "bos_token_id", 0))
    return next((choice for choice in choices if choice in range(len(tokenizer.vocabulary))), 0)
