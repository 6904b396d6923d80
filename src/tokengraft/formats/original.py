"""What a converted tokenizer was read from, so that its own runtime can be asked too."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, eq=False)
class Original:
    format: str  # sentencepiece, tiktoken, tekken, vocab-merges, wordpieces or gguf
    path: Path
    data: bytes = field(repr=False)  # empty for a GGUF
    pattern: str | None  # as the user gave it
    loader: Any = field(default=None, repr=False)  # of transformers, where configs name a class
