"""A recipe's `model` and `heal`, and the card of a folder with weights."""

from dataclasses import replace
from pathlib import Path

from tokengraft.errors import OutOfMemoryError, require_torch
from tokengraft.formats.checkpoint import open_checkpoint, preview_checkpoint
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.model.companions import CARD
from tokengraft.model.embedding import (
    check_host,
    check_space,
    open_adapted,
    plan_embedding,
    write_embedded,
)
from tokengraft.model.healing.job import Options
from tokengraft.model.healing.run import train_rows
from tokengraft.model.healing.saving import write_healed
from tokengraft.model.healing.state import Budget, drop_state
from tokengraft.model.healing.text import check_corpus
from tokengraft.progress import Progress
from tokengraft.recipe import Healing, Recipe, Source
from tokengraft.reports.rows_card import card_with_rows
from tokengraft.results import EmbedReport, HealReport


def _healing_corpus(recipe: Recipe) -> tuple[Source, ...]:
    """The recipe's own choice, or else the donors' running text."""
    own = [s for donor in recipe.donors for s in donor.corpus if s.is_running_text]
    chosen = recipe.heal.corpus if recipe.heal else ()
    return chosen or tuple(source.model_copy(update={"share": None}) for source in own)


def _options(healing: Healing, host: str | None) -> Options:
    return Options(healing.loss, healing.rows, healing.untie, host)


def check_model(recipe: Recipe, host: LoadedTokenizer, output: Path | None) -> list[Path]:
    """Refuse a model that would fail at the end, before the work starts. Returns its folder."""
    if not recipe.model:
        return []
    if recipe.heal:
        check_corpus(_healing_corpus(recipe))
        require_torch("`heal`")
    checkpoint = preview_checkpoint(recipe.model)
    check_host(checkpoint, host.vocabulary.fingerprint)
    if recipe.heal:
        _options(recipe.heal, None).check(checkpoint)
    if output:
        check_space(checkpoint, output)
    checkpoint.fetch(checkpoint.files)
    return [checkpoint.folder]


def carry_into_model(
    recipe: Recipe, staged: Path, output: Path, progress: Progress
) -> tuple[EmbedReport, HealReport | OutOfMemoryError | None]:
    """Add the model's weights to a staged tokenizer. They are whole even if healing had no room."""
    tokenizer, changes = open_adapted(staged)
    host = check_host(preview_checkpoint(recipe.model or ""), changes.host_fingerprint)
    plan = plan_embedding(host, tokenizer.vocabulary, changes)
    check_space(host.checkpoint, output, plan.growth)
    embedded = write_embedded(plan, "weighted", staged, output, progress)
    if not recipe.heal:
        return embedded, None
    checkpoint = replace(open_checkpoint(staged), name=recipe.model or "")
    budget, corpus = Budget(recipe.heal.tokens, recipe.heal.minutes), _healing_corpus(recipe)
    options, device = _options(recipe.heal, recipe.model), recipe.heal.device
    del host, plan
    try:
        rows, healed = train_rows(
            checkpoint, tokenizer, changes, corpus, budget, options, device, output, progress
        )
    except OutOfMemoryError as error:
        return embedded, error.with_traceback(None)
    write_healed(checkpoint, tokenizer.vocabulary, rows, staged)
    drop_state(output)
    return embedded, healed


def rewrite_card(staged: Path, report: EmbedReport | HealReport) -> None:
    path = staged / CARD
    card = path.read_text("utf-8", errors="replace") if path.is_file() else ""
    path.write_bytes(card_with_rows(card, report).encode())
