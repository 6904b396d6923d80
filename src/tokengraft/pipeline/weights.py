"""Where `adapt`, `plan` and `audit` meet a model's weights."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tokengraft.alphabet import BYTE_CHARACTERS, FALLBACK_TOKENS
from tokengraft.embeddings.untrained import rows_like_unused, shrunken_rows
from tokengraft.errors import InputError, require_torch
from tokengraft.formats.changes import read_changes
from tokengraft.formats.checkpoint import open_checkpoint
from tokengraft.formats.loading import TOKENIZER, LoadedTokenizer, load_tokenizer
from tokengraft.formats.staging import check_folder
from tokengraft.pipeline.embedding import (
    check_space,
    model_tokenizer,
    token_tensors,
    write_embedded,
)
from tokengraft.pipeline.healing import add_to_rows, train_rows
from tokengraft.pipeline.healing_state import Budget, state_path
from tokengraft.pipeline.healing_text import check_corpus
from tokengraft.progress import Progress
from tokengraft.recipe import Recipe, Source
from tokengraft.results import EmbedReport, HealReport
from tokengraft.vocabulary import Vocabulary

_CONTROL_BYTES = (*range(1, 7), *range(0x0E, 0x1B), 0xC0, 0xC1, *range(0xF5, 0x100))


def untrained_tokens(model: str | Path, tokenizer: LoadedTokenizer) -> list[int]:
    """The ordinary tokens whose rows look as if no text ever held them."""
    checkpoint, vocabulary = open_checkpoint(model), tokenizer.vocabulary
    has_own = (checkpoint.folder / TOKENIZER).is_file()
    if (
        has_own
        and load_tokenizer(checkpoint.folder).vocabulary.fingerprint != vocabulary.fingerprint
    ):
        raise InputError(f"{model} has another tokenizer than {tokenizer.name}. Name its own.")
    tensors = [tensor for tensor in token_tensors(checkpoint, vocabulary) if tensor.width > 1]
    size = min(len(vocabulary), *(tensor.rows for tensor in tensors))
    embedding, head = tensors[0], tensors[-1]
    flags = shrunken_rows(partial(embedding.read_rows, checkpoint.folder), size, embedding.width)
    unused = np.array([token for token in _never_in_text(vocabulary) if token < size], dtype=int)
    flags |= rows_like_unused(partial(head.read_rows, checkpoint.folder), size, head.width, unused)
    return [
        t
        for t in np.flatnonzero(flags).tolist()
        if vocabulary.tokens[t] and t not in vocabulary.reserved
    ]


def _never_in_text(vocabulary: Vocabulary) -> list[int]:
    """Tokens of bytes that UTF-8 forbids or text all but never holds, and placeholders."""
    if vocabulary.alphabet.byte_level:
        names = [BYTE_CHARACTERS[byte] for byte in _CONTROL_BYTES]
    else:
        names = [FALLBACK_TOKENS[byte] for byte in _CONTROL_BYTES]
    names += [
        token for token in vocabulary.all_ids if token[1:].startswith(("unused", "|reserved"))
    ]
    return sorted(vocabulary.all_ids[name] for name in names if name in vocabulary.all_ids)


def untrained_for(recipe: Recipe, host: LoadedTokenizer) -> list[int]:
    return untrained_tokens(recipe.model, host) if recipe.model and recipe.prune.untrained else []


def _healing_corpus(recipe: Recipe) -> tuple[Source, ...]:
    """The recipe's own choice, or else the donors' running text."""
    own = [s for donor in recipe.donors for s in donor.corpus if s.is_running_text]
    chosen = recipe.heal.corpus if recipe.heal else ()
    return chosen or tuple(source.model_copy(update={"share": None}) for source in own)


def check_model(recipe: Recipe, host: LoadedTokenizer, output: Path) -> None:
    """Refuse a model that would fail at the end, before the work starts."""
    if not recipe.model:
        return
    if recipe.heal:
        check_corpus(_healing_corpus(recipe))
        require_torch("`heal`")
    checkpoint = open_checkpoint(recipe.model)
    check_folder(output, [checkpoint.folder])
    token_tensors(checkpoint, model_tokenizer(checkpoint, host.vocabulary.fingerprint))
    check_space(checkpoint, output)


def carry_into_model(
    recipe: Recipe, host: Vocabulary, staged: Path, output: Path, progress: Progress
) -> tuple[EmbedReport, HealReport | None]:
    """Add the model's weights to a staged tokenizer."""
    changes = read_changes(staged)
    embedded = write_embedded(
        open_checkpoint(recipe.model or ""), host, changes, "weighted", staged, output, progress
    )
    if not recipe.heal:
        return embedded, None
    checkpoint, tokenizer = (
        replace(open_checkpoint(staged), name=recipe.model or ""),
        load_tokenizer(staged),
    )
    budget, corpus = Budget(recipe.heal.tokens, recipe.heal.minutes), _healing_corpus(recipe)
    changed, healed = train_rows(
        checkpoint, tokenizer, changes, corpus, budget, recipe.heal.device, output, progress
    )
    add_to_rows(checkpoint, tokenizer, changes, changed, staged)
    state_path(output).unlink(missing_ok=True)
    return embedded, healed
