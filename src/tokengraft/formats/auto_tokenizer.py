"""A tokenizer's files as transformers opens them, which is how most programs will."""

import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tokengraft.errors import InputError, first_line
from tokengraft.files import write_files
from tokengraft.unicode.display import visible
from tokengraft.vocab.engine import is_panic


class UnopenedError(InputError):
    """transformers cannot open these files. The message is its reason."""


def open_in_transformers(files: Mapping[str, bytes]) -> Any:
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # that torch is absent
    from transformers import AutoTokenizer, logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    with TemporaryDirectory() as folder:
        write_files(Path(folder), files)
        try:
            return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except BaseException as error:  # its failures share no base class
            if not isinstance(error, Exception) and not is_panic(error):
                raise
            raise UnopenedError(visible(first_line(error).replace(folder, "."))) from None
        finally:
            logging.set_verbosity(verbosity)


def ids_in_transformers(tokenizer: Any, texts: list[str], framed: bool) -> list[list[int]]:
    encoded = tokenizer(texts, add_special_tokens=framed, verbose=False)
    ids: list[list[int]] = encoded["input_ids"]
    return ids
