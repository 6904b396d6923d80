"""`graft`: prune, learn, graft and prove in memory. Nothing is written until it is saved."""

from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from tokenizers import Tokenizer

from tokengraft.commands.shared.inputs import recipe_paths, tokenizer_paths
from tokengraft.commands.shared.loaders import check_host_reading, check_result_opens
from tokengraft.commands.shared.reading import open_host, read_survey, read_widening, reading_ahead
from tokengraft.commands.shared.record import RunRecord
from tokengraft.commands.shared.tasting import capped_gain, taste
from tokengraft.commands.shared.weights import carry_into_model, check_model
from tokengraft.corpus.mixture import CorpusReader
from tokengraft.corpus.reading import read_held_out
from tokengraft.corpus.resources import Resources
from tokengraft.errors import OutOfMemoryError
from tokengraft.files import OutputFolder, write_files
from tokengraft.formats.changes import CHANGES, list_changes, write_changes
from tokengraft.formats.llama_cpp import recognition_warnings
from tokengraft.formats.loading import TOKENIZER, TokenizerInput
from tokengraft.formats.objects import TokenizerFiles
from tokengraft.formats.shipped import tokenizer_files
from tokengraft.measure.compression import failure_warnings
from tokengraft.progress import Progress
from tokengraft.recipe import Recipe, load_recipe
from tokengraft.reports.card import model_card
from tokengraft.reports.notebook import framed
from tokengraft.reports.pages import adapt_page
from tokengraft.results import AdaptReport, Finding
from tokengraft.surgery.budget import slots_wanted
from tokengraft.surgery.donors import Corpus
from tokengraft.surgery.operation import Operation, operate
from tokengraft.surgery.proof import prove
from tokengraft.unicode.scripts import main_script
from tokengraft.validate.deaths import token_finding
from tokengraft.vocab import Engine, Pipeline

_TOKENS_ON_PAGE = 5000


@dataclass(frozen=True, eq=False)
class Grafted(TokenizerFiles):
    """An adapted tokenizer that has passed its proof."""

    tokenizer: Tokenizer = field(repr=False)  # yours to change: `save` writes what was proved
    report: AdaptReport = field(repr=False)
    _record: RunRecord = field(repr=False)

    def save(self, output: str | Path, *, force: bool = False) -> AdaptReport:
        """Write the folder that `adapt` writes, and return the report with its `output`."""
        record = self._record
        target = output_for(record.recipe, output, force).reading(*record.inputs)
        target.check()
        folder, report = target.path, replace(self.report, output=target.path)
        unhealed = None
        with target.staged() as staged:
            write_files(staged, self.files)
            if record.recipe.model:
                embedded, healed = carry_into_model(record.recipe, staged, folder, record.progress)
                if isinstance(healed, OutOfMemoryError):
                    unhealed, healed = healed, None
                said = [*report.warnings, *embedded.warnings, *(healed.warnings if healed else ())]
                report = replace(report, embed=embedded, heal=healed, warnings=said)
            texts = {
                "recipe.yaml": record.resolved_recipe(folder),
                "report.json": report.to_json(),
                "report.html": adapt_page(report, record.findings),
                "README.md": model_card(report, record.recipe.is_all_on_disk),
            }
            write_files(staged, {name: text.encode() for name, text in texts.items()})
        if unhealed:
            raise OutOfMemoryError(
                f"{unhealed} The tokenizer and the embedded model are in {folder}, for `tokengraft "
                "heal` to go on from."
            )
        return report

    def _repr_html_(self) -> str:
        return framed(adapt_page(self.report, self._record.findings))


def graft(
    host: TokenizerInput,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
    **keys: Any,
) -> Grafted:
    """Adapt a tokenizer in memory. The other keywords are a recipe's keys.

    `host` is a `tokenizers.Tokenizer`, a transformers tokenizer, a path or a hub name. A source may
    be a `Dataset`, an `IterableDataset` or `{"texts": iterable}`. No argument is changed.
    """
    recipe = load_recipe({"host": host, **keys})
    folder = output_for(recipe, recipe.output, force) if recipe.output else None
    result = run_recipe(recipe, Resources(recipe.memory, workers, scheduler), progress, folder)
    return replace(result, report=result.save(folder.path, force=force)) if folder else result


def output_for(recipe: Recipe, output: str | Path, force: bool) -> OutputFolder:
    command = "adapt with a model" if recipe.model else "adapt"
    return OutputFolder(Path(output).expanduser().absolute(), command, force=force)


def run_recipe(
    recipe: Recipe, resources: Resources, progress: Progress | None, folder: OutputFolder | None
) -> Grafted:
    """`folder` is where the result is meant to go, which is checked before the work starts."""
    progress, inputs = progress or Progress(), recipe_paths(recipe)
    reader = CorpusReader(resources, progress)
    if folder:
        folder.reading(*inputs).check()
    held_out = read_held_out(recipe.evaluate)
    pipeline = Future[Pipeline]()
    with reading_ahead(recipe.donors, reader, pipeline) as reads:
        loaded = open_host(recipe, progress)
        wide = read_widening(recipe, loaded, reader)
        pipeline.set_result(wide.pipeline)
        model_folder = check_model(recipe, loaded, folder.path if folder else None)
        inputs += tokenizer_paths(loaded) + model_folder
        if folder:
            folder.reading(*inputs).check()
        surveyed, notes = read_survey(recipe, loaded, wide, reader)
        slots_wanted(recipe, surveyed.offer)  # fails before a large corpus is read
        read = [each() for each in reads]
    supplies = [supply for supply, _ in read]
    notes = (
        sum((said for _, said in read), notes)
        + reader.files([p for text in recipe.evaluate for p in text.files])[1]
    )

    host, operation = surveyed.host, operate(surveyed, supplies, progress)
    adapted, ids = operation.surgery.adapted, operation.surgery.ids

    with progress.stage("write"):
        files, warnings = tokenizer_files(adapted, ids, loaded)
    with progress.stage("prove"):
        pa.system_memory_pool().release_unused()  # the second engine sets the peak
        written = Engine(files[TOKENIZER], "the adapted tokenizer")
        report = prove(surveyed, operation, written, held_out)
        lines = [line for text in held_out for line in text.lines]
        warnings += check_host_reading(loaded, lines)
        old = loaded.vocabulary
        changed = len(adapted) != len(old) or adapted.pipeline.settings != old.pipeline.settings
        config = Path(model_folder[0], "config.json") if model_folder else None
        beside = {config.name: config.read_bytes()} if config and config.is_file() else {}
        warnings += check_result_opens(files | beside, written, loaded, lines, changed)
    warnings += failure_warnings([*report.texts, *report.probe])
    for donor, supply in zip(recipe.donors, supplies, strict=True):
        if isinstance(supply, Corpus):
            warnings += capped_gain(donor, taste(donor, reader, supply), host, held_out)
    warnings += [] if host.widened else recognition_warnings(adapted, host.engine, written)
    report = replace(
        report,
        changes=list_changes(
            host.vocabulary, host.engine, adapted, ids, operation.origins, surveyed.evidence.grafted
        ),
        seconds=progress.seconds,
        sources=list(notes.sources),
        warnings=list(dict.fromkeys([*notes.warnings, *report.warnings, *warnings])),
    )
    files[CHANGES] = write_changes(report.changes)
    record = RunRecord(recipe, inputs, notes.hashes, _findings(operation), progress)
    return Grafted(f"{host.name}, adapted", files, written.as_configured(), report, record)


def _findings(operation: Operation) -> list[Finding]:
    """The host's own unbuilt tokens that are still there, the first new ones, and all removed."""
    host, adapted, ids = operation.surgery.host, operation.surgery.adapted, operation.surgery.ids
    evidence = "the host's merges did not build it either; `tokengraft audit` says why"
    listed = [(adapted, t, "inherited", "not-built", evidence) for t in adapted.unbuilt()]
    for token in ids.grafted[:_TOKENS_ON_PAGE]:
        origin = operation.origins[token]
        listed.append((adapted, token, "new", origin["role"], origin.get("donor", "")))
    listed += [(host, t, "removed", main_script(host.scripts[t]), "") for t in ids.freed]
    return [token_finding(*each) for each in listed]
