"""A tokenizer's files as transformers opens them, which is how most programs will."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from tokengraft.errors import InputError, first_line
from tokengraft.files import temporary_folder
from tokengraft.unicode.display import visible
from tokengraft.vocab.engine import is_panic


class UnopenedError(InputError):
    """transformers cannot open or run a tokenizer. The message is its reason."""


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence transformers' log and progress bars, and restore the caller's settings afterwards."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)  # without torch, the import itself logs a warning
    try:
        from transformers.utils import logging as settings
    finally:
        logging.disable(disabled)

    verbosity, had_bars = settings.get_verbosity(), settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    settings.disable_progress_bar()
    try:
        yield
    finally:
        settings.set_verbosity(verbosity)
        if had_bars:
            with warnings.catch_warnings(action="ignore"):  # that the hub's own bars stay off
                settings.enable_progress_bar()


@contextmanager
def _quietly() -> Iterator[None]:
    """Any failure of transformers becomes an `UnopenedError`."""
    try:
        with quiet_transformers():
            yield
    except BaseException as error:  # its failures share no base class
        if not isinstance(error, Exception) and not is_panic(error):
            raise
        raise UnopenedError(visible(first_line(error))) from None


def open_in_transformers(files: Mapping[str, bytes]) -> Any:
    with temporary_folder(files) as folder:
        try:
            with _quietly():
                from transformers import AutoTokenizer

                return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except UnopenedError as error:
            raise UnopenedError(str(error).replace(str(folder), ".")) from None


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
