"""Tokenizers that a program holds in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokengraft.errors import InputError, first_line
from tokengraft.files import write_files
from tokengraft.files.staging import refusing_full_temporary_folder
from tokengraft.formats.auto_tokenizer import UnopenedError, open_in_transformers


@dataclass(frozen=True, eq=False)
class TokenizerFiles:
    """A tokenizer as the files of its folder."""

    name: str
    files: Mapping[str, bytes] = field(repr=False)

    def to_transformers(self) -> Any:
        """A new transformers tokenizer, with the host's special tokens and chat template."""
        try:
            return open_in_transformers(self.files)
        except UnopenedError as error:
            raise InputError(
                f"transformers cannot open {self.name} ({error}). Save it, and load it as you "
                "load the host."
            ) from None


def save_object(tokenizer: Any, folder: Path) -> str:
    """Write a copy into a folder, and return a name for it."""
    kind = type(tokenizer).__name__
    try:
        with refusing_full_temporary_folder():
            if isinstance(tokenizer, TokenizerFiles):
                write_files(folder, tokenizer.files)
                return tokenizer.name
            if hasattr(tokenizer, "save_pretrained") and hasattr(tokenizer, "get_vocab"):
                tokenizer.save_pretrained(folder)
                return str(tokenizer.name_or_path or kind)
            if hasattr(tokenizer, "to_str") and hasattr(tokenizer, "get_vocab"):
                (folder / "tokenizer.json").write_bytes(tokenizer.to_str().encode())
                return kind
    except InputError:
        raise
    except Exception as error:  # such as for a pre-tokenizer that is written in Python
        raise InputError(
            f"The {kind} cannot be saved ({first_line(error)}), so it cannot be read either. "
            "Build it of the tokenizers library's own parts."
        ) from None
    raise InputError(
        f"A value of type {kind} is no tokenizer. Give a tokenizers.Tokenizer, a transformers "
        "tokenizer, a path or a hub name."
    )
