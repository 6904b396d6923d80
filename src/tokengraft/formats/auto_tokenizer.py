"""A tokenizer's files as transformers opens them, which is how most programs will."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tokengraft.errors import InputError, first_line
from tokengraft.files import write_files
from tokengraft.unicode.display import visible
from tokengraft.vocab.engine import is_panic


class UnopenedError(InputError):
    """transformers cannot open or run a tokenizer. The message is its reason."""


@contextmanager
def _quietly() -> Iterator[None]:
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # that torch is absent
    from transformers import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    except BaseException as error:  # its failures share no base class
        if not isinstance(error, Exception) and not is_panic(error):
            raise
        raise UnopenedError(visible(first_line(error))) from None
    finally:
        logging.set_verbosity(verbosity)


def open_in_transformers(files: Mapping[str, bytes]) -> Any:
    with TemporaryDirectory() as folder:
        write_files(Path(folder), files)
        try:
            with _quietly():
                from transformers import AutoTokenizer

                return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except UnopenedError as error:
            raise UnopenedError(str(error).replace(folder, ".")) from None


def ids_in_transformers(tokenizer: Any, texts: list[str], framed: bool) -> list[list[int]]:
    """Without dropout, as our engine runs. `framed` adds the post-processor's tokens."""
    model = getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None)
    if model is not None and getattr(model, "dropout", None):
        model.dropout = None
    with _quietly():
        ids: list[list[int]] = tokenizer(texts, add_special_tokens=framed)["input_ids"]
    return ids


def generic_config(host_files: Mapping[str, bytes]) -> dict[str, Any]:
    """Keys that make transformers take tokenizer.json as it is, with what the class supplied."""
    config: dict[str, Any] = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "add_prefix_space": False,
    }
    with suppress(UnopenedError):
        host = open_in_transformers(host_files)
        named = {role: t for role, t in host.special_tokens_map.items() if isinstance(t, str)}
        config |= named | {key: getattr(host, key) for key in ("model_input_names", "padding_side")}
    return config
