"""The one pipeline that gives a tokenizer its model: embed, then heal.

`embed` runs the first step, `heal` the second, and a recipe either or both. All work in a staged
folder, which becomes the output only once it is whole.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path

from tokengraft.errors import InputError, OutOfMemoryError
from tokengraft.files import OutputFolder, write_files
from tokengraft.formats.changes import CHANGES, Changes
from tokengraft.formats.chat_template import fixed_texts
from tokengraft.formats.checkpoint import Checkpoint, open_checkpoint, preview_checkpoint
from tokengraft.formats.config_ids import meaningful_ids
from tokengraft.formats.loading import TOKENIZER, LoadedTokenizer
from tokengraft.model.embedding.carrying import AdaptedModel
from tokengraft.model.embedding.companions import RUN_FILES, sort_companions
from tokengraft.model.embedding.copying import check_space, copy_file
from tokengraft.model.embedding.family import host_tokens, own_tokenizer_files
from tokengraft.model.embedding.planning import (
    HostModel,
    check_is_host,
    check_not_embedded,
    has_tokenizer,
    open_adapted,
    own_tokenizer,
    plan_embedding,
)
from tokengraft.model.embedding.proof import prove_model_type
from tokengraft.model.embedding.writing_rows import write_embedded
from tokengraft.model.healing.job import Budget, HealRequest, Options
from tokengraft.model.healing.processes import launched_count
from tokengraft.model.healing.state import state_path
from tokengraft.model.layer_changes import LAYER_CHANGES
from tokengraft.model.layout import describe
from tokengraft.model.layout.kinds import is_drafter
from tokengraft.model.record import EMBEDDING, is_healed, job_name, read_embedding
from tokengraft.progress import Progress
from tokengraft.recipe import Recipe
from tokengraft.results import EmbedReport, HealReport

Opened = tuple[LoadedTokenizer, Changes]  # an adapted tokenizer


@dataclass(frozen=True)
class EmbedRequest:
    """Copy the host's model, with rows for the new tokens."""

    model: Checkpoint
    method: str = "weighted"
    repaired: bool = False  # whether `repair` made the tokenizer
    healed: AdaptedModel | None = None  # another member of its family, whose rows are carried
    runtimes: Sequence[str] = ()  # that the recipe names
    own: LoadedTokenizer | None = None  # the model's tokenizer, if the caller has read it already
    is_host: bool = False  # whether the tokenizer is known to come from this very folder


@dataclass(frozen=True)
class Steps:
    embed: EmbedRequest | None = None
    heal: HealRequest | None = None


@dataclass(frozen=True)
class StagedModel:
    folder: Path
    embedded: EmbedReport | None = None
    healed: HealReport | None = None

    @property
    def warnings(self) -> list[str]:
        reports = [report for report in (self.embedded, self.healed) if report]
        return list(dict.fromkeys(warning for report in reports for warning in report.warnings))


@contextmanager
def staged_model(
    target: OutputFolder,
    files: Mapping[str, bytes],
    steps: Steps,
    progress: Progress,
    opened: Opened | None = None,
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
            opened, embedded = _embed(steps.embed, *opened, folder, target.path, progress)
            staged = replace(staged, embedded=embedded)
        if steps.heal:
            try:
                healed = _heal(steps.heal, steps.embed, opened, folder, target.path, progress)
                staged = replace(staged, healed=healed)
            except OutOfMemoryError as error:
                if not steps.embed or is_healed(target.path):
                    raise
                out_of_memory = str(error)  # the embedded model is still worth having
        yield staged
    if out_of_memory:
        raise OutOfMemoryError(
            f"{out_of_memory} The tokenizer and the embedded model are in {target.path}, for "
            "`tokengraft heal` to go on from."
        )
    if staged.healed and not staged.healed.held_back:
        state_path(target.path).unlink(missing_ok=True)  # only now is the training safe without it


def _embed(
    step: EmbedRequest,
    tokenizer: LoadedTokenizer,
    changes: Changes,
    folder: Path,
    output: Path,
    progress: Progress,
) -> tuple[Opened, EmbedReport]:
    """Also returns the tokenizer as it is staged afterwards, which may be the model's own."""
    model = step.model
    with progress.stage("read"):
        for name in tokenizer.side_files.model_configs.files:
            (folder / name).unlink(
                missing_ok=True
            )  # they are the host's, and this model has its own
        if is_drafter(model) and not has_tokenizer(model):
            vocabulary = host_tokens(tokenizer, changes)
            warnings = list[str]()
        else:
            own = replace(step.own or own_tokenizer(model), name=model.name)
            vocabulary = own.vocabulary
            check_not_embedded(model, vocabulary, changes)
            (tokenizer, changes), warnings = _stage_own(step, own, tokenizer, changes, folder)
        host = HostModel.of(model, vocabulary)
        plan = plan_embedding(host, tokenizer.vocabulary, changes, step.repaired)
    check_space(model, output, plan.growth)
    warnings += prove_model_type(plan, progress)
    report = write_embedded(plan, step.method, folder, output, progress, step.healed, step.runtimes)
    return (tokenizer, changes), replace(report, warnings=[*warnings, *report.warnings])


def _stage_own(
    step: EmbedRequest,
    own: LoadedTokenizer,
    adapted: LoadedTokenizer,
    changes: Changes,
    folder: Path,
) -> tuple[Opened, list[str]]:
    """Give the staged tokenizer what is the model's own, such as its template and stop token."""
    if step.repaired or step.is_host:
        check_is_host(step.model, own.vocabulary, changes.host_fingerprint)
    if step.is_host:
        return (adapted, changes), []
    files, warnings = own_tokenizer_files(own, adapted, changes, step.repaired)
    if not files:
        return (adapted, changes), warnings
    outdated = [TOKENIZER, *adapted.shipped, *adapted.side_files.files]
    if own.vocabulary.fingerprint != changes.host_fingerprint:
        outdated += RUN_FILES  # which tell of other ids
    for name in outdated:
        (folder / name).unlink(missing_ok=True)
    write_files(folder, files)
    return open_adapted(folder), warnings


def _heal(
    step: HealRequest,
    embed: EmbedRequest | None,
    opened: Opened | None,
    folder: Path,
    output: Path,
    progress: Progress,
) -> HealReport:
    if step.embedded:
        opened = _copy_embedded(step, step.embedded, folder, output)
    source = step.embedded or (embed and embed.model)
    if not (opened and source):
        raise ValueError("healing needs an embedded model, or a step that embeds one")
    from tokengraft.model.healing.run import heal_folder  # which imports torch

    checkpoint = replace(open_checkpoint(folder), name=source.name)
    report = heal_folder(checkpoint, *opened, step, output, progress)
    assert report
    return report


def assist_healing(step: HealRequest, output: Path) -> None:
    """Any process but the first trains on the model where it is, and writes nothing."""
    assert step.embedded
    opened = _open_embedded(step, step.embedded)
    from tokengraft.model.healing.run import heal_folder

    heal_folder(step.embedded.with_weights(), *opened, step, output, Progress())


def _records_of(model: Checkpoint) -> list[str]:
    return [n for n in (CHANGES, EMBEDDING, LAYER_CHANGES, *RUN_FILES) if n in model.listing]


def _open_embedded(step: HealRequest, model: Checkpoint) -> Opened:
    if not read_embedding(model.folder):
        raise InputError(
            f"{model.name} has no {EMBEDDING}. Name a folder that `tokengraft embed` wrote."
        )
    model.fetch(_records_of(model))
    step.check(model)
    return open_adapted(model.folder, "embed")


def _copy_embedded(step: HealRequest, model: Checkpoint, folder: Path, output: Path) -> Opened:
    tokenizer, changes = _open_embedded(step, model)
    layout = describe(model, tokenizer.vocabulary)
    check_space(model, output)
    carried = sort_companions(model, tokenizer.vocabulary, layout.most_rows).carried
    model.fetch([*carried, *model.files])
    own = [path.relative_to(model.folder).as_posix() for path in tokenizer.files]
    for name in {*own, *_records_of(model), *carried, *model.files}:
        copy_file(model, name, folder)
    return tokenizer, changes


def recipe_job(recipe: Recipe) -> str | None:
    """The name of a recipe's healing, if it has any."""
    if not recipe.heal:
        return None
    described = recipe.model_dump(exclude={"output"}, exclude_defaults=True)
    described["heal"].pop("accept_harm", None)  # it is set afterwards, for the same training
    return job_name(described)


def recipe_steps(recipe: Recipe) -> Steps:
    """What a recipe's `model` and `heal` ask for."""
    if not recipe.model:
        return Steps()
    embed = EmbedRequest(
        preview_checkpoint(recipe.model),
        runtimes=recipe.runtimes,
        is_host=recipe.model == recipe.host,
    )
    wanted = recipe.heal
    if not wanted:
        return Steps(embed)
    corpora = [*(d.corpus for d in recipe.donors), *(entry.corpus for entry in recipe.languages)]
    given = [source for corpus in corpora for source in corpus if source.is_running_text]
    donors_text = [source for at, source in enumerate(given) if source not in given[:at]]
    corpus = wanted.corpus or [source.model_copy(update={"share": None}) for source in donors_text]
    if launched_count() > 1:
        raise InputError(
            "A recipe runs in one process. Run it without `heal`, and then start "
            "`-m tokengraft heal` on its output with torchrun."
        )
    request = HealRequest(
        corpus=corpus,
        budget=Budget(wanted.tokens, wanted.minutes),
        options=Options(**{each.name: getattr(wanted, each.name) for each in fields(Options)}),
        job_name=recipe_job(recipe) or "",
        host=recipe.model,
        device=wanted.device,
        report_to=wanted.report_to,
        accept_harm=wanted.accept_harm,
        warnings=wanted.warnings,
    )
    return Steps(embed, request)


def check_recipe_model(recipe: Recipe, host: LoadedTokenizer, output: Path | None) -> Path | None:
    """Refuse a model that would fail at the end, before the work starts. Returns its folder."""
    steps = recipe_steps(recipe)
    if not steps.embed:
        return None
    checkpoint = steps.embed.model
    if steps.heal:
        steps.heal.check(checkpoint)
    if has_tokenizer(checkpoint) or not is_drafter(checkpoint):
        own = own_tokenizer(checkpoint).vocabulary
        check_not_embedded(checkpoint, own, None)
        check_is_host(checkpoint, own, host.vocabulary.fingerprint)
    HostModel.of(checkpoint, host.vocabulary)
    if output:
        check_space(checkpoint, output)
    checkpoint.fetch(checkpoint.files)
    return checkpoint.folder


def further_needs(host: LoadedTokenizer, model: str | None) -> tuple[list[int], list[str]]:
    """The ids and the texts that pruning must spare, beyond the host's own ids and templates.

    `model` is the recipe's, which may have other configs and templates, and tensors of ids.
    """
    texts = host.side_files.config_texts
    if not model:
        return [], texts
    found = HostModel.of(preview_checkpoint(model), host.vocabulary).with_weights()
    own = found.side_files
    if own.named_templates != host.side_files.named_templates:
        texts += fixed_texts(own.chat_templates, own.named_tokens)
    ids = [*found.needed_ids(), *meaningful_ids(own, host.vocabulary)]
    return ids, texts + own.config_texts
