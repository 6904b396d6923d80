"""How the engine numbers added tokens, and what holes in the ids do to that."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from tokengraft.vocab.vocabulary import Vocabulary


def engine_ids(added_tokens: Sequence[Mapping[str, Any]], ids: Mapping[str, int]) -> dict[str, int]:
    """`tokenizers` ignores declared ids: it looks the spelling up, or counts on from the end."""
    contents, following = dict.fromkeys(a["content"] for a in added_tokens), count(len(ids))
    return {content: ids[content] if content in ids else next(following) for content in contents}


def pinned(vocabulary: Vocabulary) -> Vocabulary:
    """Added tokens as entries of the model too, which is the only way to fix their ids."""
    return replace(vocabulary, tokens=vocabulary.spellings)


def is_sparse(size: int, tokens: int) -> bool:
    """Whether most ids are holes, as after a slip that gives one token a huge id."""
    return size > 2 * tokens + 10_000
