"""Why a host's pipeline would never hand a text to its model."""

from tokengraft.rechain import Outcome
from tokengraft.vocab import Vocabulary

_LEFT_CONTEXTS = ("", "a", "\n", "1")


def pipeline_obstacle(text: bytes, host: Vocabulary) -> Outcome | None:
    """Why no pre-token of the host holds this text, unless one does."""
    decoded, pipeline = text.decode(), host.pipeline
    if len(decoded) > host.longest_word - 1:
        return Outcome.NO_WORD
    for left in _LEFT_CONTEXTS:
        pre_tokens = pipeline.pre_tokens(left + decoded)
        # WordPiece marks a piece inside a word, so something must be able to stand before it.
        start = 2 if host.alphabet.continuation and not text.startswith(b" ") else 0
        if any(text in pre_token[start:] for pre_token in pre_tokens):
            return None
    kept = text.replace(b" ", b"") in b"".join(pipeline.pre_tokens(decoded)).replace(b" ", b"")
    return Outcome.SPLIT if kept else Outcome.REWRITTEN
