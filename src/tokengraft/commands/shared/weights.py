"""A recipe's `model` and `heal`."""

from dataclasses import replace
from pathlib import Path

from tokengraft.errors import require_torch
from tokengraft.formats.changes import read_changes
from tokengraft.formats.checkpoint import open_checkpoint
from tokengraft.formats.loading import LoadedTokenizer, load_tokenizer
from tokengraft.model.embedding import check_space, model_tokenizer, token_tensors, write_embedded
from tokengraft.model.healing.run import add_to_rows, train_rows
from tokengraft.model.healing.state import Budget, state_path
from tokengraft.model.healing.text import check_corpus
from tokengraft.progress import Progress
from tokengraft.recipe import Recipe, Source
from tokengraft.results import EmbedReport, HealReport


def _healing_corpus(recipe: Recipe) -> tuple[Source, ...]:
    """The recipe's own choice, or else the donors' running text."""
    own = [s for donor in recipe.donors for s in donor.corpus if s.is_running_text]
    chosen = recipe.heal.corpus if recipe.heal else ()
    return chosen or tuple(source.model_copy(update={"share": None}) for source in own)


def check_model(recipe: Recipe, host: LoadedTokenizer, output: Path | None) -> list[Path]:
    """Refuse a model that would fail at the end, before the work starts. Returns its folder."""
    if not recipe.model:
        return []
    if recipe.heal:
        check_corpus(_healing_corpus(recipe))
        require_torch("`heal`")
    checkpoint = open_checkpoint(recipe.model)
    token_tensors(checkpoint, model_tokenizer(checkpoint, host.vocabulary.fingerprint))
    if output:
        check_space(checkpoint, output)
    return [checkpoint.folder]


def carry_into_model(
    recipe: Recipe, staged: Path, output: Path, progress: Progress
) -> tuple[EmbedReport, HealReport | None]:
    """Add the model's weights to a staged tokenizer."""
    changes, checkpoint = read_changes(staged), open_checkpoint(recipe.model or "")
    host = model_tokenizer(checkpoint, changes.host_fingerprint)
    embedded = write_embedded(checkpoint, host, changes, "weighted", staged, output, progress)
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
