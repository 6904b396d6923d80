"""The one pipeline that gives a tokenizer its model: embed, then heal.

`embed` runs the first step, `heal` the second, and a recipe either or both. All work in a staged
folder, which becomes the output only once it is whole.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tokengraft.errors import InputError, OutOfMemoryError, require_torch
from tokengraft.files import OutputFolder, write_files
from tokengraft.formats.changes import CHANGES, Changes
from tokengraft.formats.checkpoint import Checkpoint, open_checkpoint, preview_checkpoint
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.model.companions import RUN_FILES, copy_files, sort_companions
from tokengraft.model.embedding import (
    EMBEDDING,
    check_host_model,
    check_space,
    open_adapted,
    plan_embedding,
    read_embedding,
    write_embedded,
)
from tokengraft.model.healing.job import Options
from tokengraft.model.healing.run import train_rows
from tokengraft.model.healing.saving import write_healed
from tokengraft.model.healing.state import Budget, drop_state
from tokengraft.model.healing.text import check_corpus
from tokengraft.model.token_tensors import token_tensors
from tokengraft.progress import Progress
from tokengraft.recipe import Recipe, Source
from tokengraft.results import EmbedReport, HealReport


@dataclass(frozen=True)
class Embed:
    """Copy the host's model, with rows for the new tokens."""

    model: Checkpoint
    method: str = "weighted"
    repaired: bool = False  # whether `repair` made the tokenizer


@dataclass(frozen=True)
class Heal:
    """Train those rows."""

    corpus: Sequence[Source]
    budget: Budget
    options: Options
    device: str | None
    embedded: Checkpoint | None = None  # the model to start from, unless it is embedded first

    def check(self, checkpoint: Checkpoint) -> None:
        check_corpus(self.corpus)
        self.options.check(checkpoint)
        require_torch("`heal`")


@dataclass(frozen=True)
class Steps:
    embed: Embed | None = None
    heal: Heal | None = None


@dataclass(frozen=True)
class StagedModel:
    folder: Path
    embedded: EmbedReport | None = None
    healed: HealReport | None = None

    @property
    def warnings(self) -> list[str]:
        return [w for report in (self.embedded, self.healed) if report for w in report.warnings]


@contextmanager
def staged_model(
    target: OutputFolder,
    files: Mapping[str, bytes],
    steps: Steps,
    progress: Progress,
    opened: tuple[LoadedTokenizer, Changes] | None = None,
) -> Iterator[StagedModel]:
    """Stage a tokenizer's `files`, run the steps on them, and let the caller add its reports.

    `opened` is that tokenizer, if the caller has read it already.
    """
    out_of_memory = None
    with target.staged() as folder:
        write_files(folder, files)
        staged = StagedModel(folder)
        if steps.embed:
            opened = opened or open_adapted(folder)
            embedded = _embed(steps.embed, *opened, folder, target.path, progress)
            staged = replace(staged, embedded=embedded)
        if steps.heal:
            try:
                staged = replace(staged, healed=_heal(steps, opened, folder, target.path, progress))
            except OutOfMemoryError as error:
                if not steps.embed:
                    raise
                out_of_memory = str(error)  # the embedded model is still worth having
        yield staged
    if out_of_memory:
        raise OutOfMemoryError(
            f"{out_of_memory} The tokenizer and the embedded model are in {target.path}, for "
            "`tokengraft heal` to go on from."
        )
    if steps.heal:
        drop_state(target.path)  # only now is the training safe without it


def _embed(
    step: Embed,
    tokenizer: LoadedTokenizer,
    changes: Changes,
    folder: Path,
    output: Path,
    progress: Progress,
) -> EmbedReport:
    with progress.stage("read"):
        host = check_host_model(step.model, changes.host_fingerprint, changes.fingerprint)
        plan = plan_embedding(host, tokenizer.vocabulary, changes, step.repaired)
    check_space(step.model, output, plan.growth)
    return write_embedded(plan, step.method, folder, output, progress)


def _heal(
    steps: Steps,
    opened: tuple[LoadedTokenizer, Changes] | None,
    folder: Path,
    output: Path,
    progress: Progress,
) -> HealReport:
    assert steps.heal
    step = steps.heal
    if step.embedded:
        opened, name = _copy_embedded(step, step.embedded, folder, output), step.embedded.name
    else:
        assert steps.embed
        name = steps.embed.model.name
    assert opened
    (tokenizer, changes), checkpoint = opened, replace(open_checkpoint(folder), name=name)
    rows, report = train_rows(
        checkpoint,
        tokenizer,
        changes,
        step.corpus,
        step.budget,
        step.options,
        step.device,
        output,
        progress,
    )
    write_healed(checkpoint, tokenizer.vocabulary, rows, folder)
    return report


def _copy_embedded(
    step: Heal, model: Checkpoint, folder: Path, output: Path
) -> tuple[LoadedTokenizer, Changes]:
    if not read_embedding(model.folder):
        raise InputError(
            f"{model.name} has no {EMBEDDING}. Name a folder that `tokengraft embed` wrote."
        )
    step.check(model)
    records = [name for name in (CHANGES, EMBEDDING, *RUN_FILES) if name in model.listing]
    model.fetch(records)
    tokenizer, changes = open_adapted(model.folder, "embed")
    tensors = token_tensors(model, tokenizer.vocabulary)
    check_space(model, output, 2 * tensors[0].size if step.options.untie else 0)
    carried = sort_companions(model, tokenizer.vocabulary, tensors).carried
    model.fetch([*carried, *model.files])
    own = [path.relative_to(model.folder).as_posix() for path in tokenizer.files]
    copy_files({*own, *records, *carried, *model.files}, model.folder, folder)
    return tokenizer, changes


def recipe_steps(recipe: Recipe) -> Steps:
    """What a recipe's `model` and `heal` ask for."""
    if not recipe.model:
        return Steps()
    embed, wanted = Embed(preview_checkpoint(recipe.model)), recipe.heal
    if not wanted:
        return Steps(embed)
    donors_text = [s for donor in recipe.donors for s in donor.corpus if s.is_running_text]
    corpus = wanted.corpus or [source.model_copy(update={"share": None}) for source in donors_text]
    options = Options(wanted.loss, wanted.rows, wanted.untie, recipe.model)
    return Steps(embed, Heal(corpus, Budget(wanted.tokens, wanted.minutes), options, wanted.device))


def check_recipe_model(recipe: Recipe, host: LoadedTokenizer, output: Path | None) -> Path:
    """Refuse a model that would fail at the end, before the work starts. Returns its folder."""
    steps = recipe_steps(recipe)
    assert steps.embed
    checkpoint = steps.embed.model
    if steps.heal:
        steps.heal.check(checkpoint)
    check_host_model(checkpoint, host.vocabulary.fingerprint)
    if output:
        check_space(checkpoint, output)
    checkpoint.fetch(checkpoint.files)
    return checkpoint.folder
