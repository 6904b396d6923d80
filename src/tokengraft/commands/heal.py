"""`heal`: train an embedded model on a corpus, within a budget, resumably."""

from collections.abc import Sequence
from pathlib import Path

from tokengraft.corpus.sources import source_paths
from tokengraft.files import OutputFolder, local_paths, user_path
from tokengraft.formats.checkpoint import Checkpoint, preview_checkpoint
from tokengraft.model.healing.job import Budget, HealRequest, Options, settings_of
from tokengraft.model.healing.processes import launched
from tokengraft.model.pipeline import Steps, assist_healing, staged_model
from tokengraft.model.record import job_name, recorded_host, training_of
from tokengraft.progress import Progress
from tokengraft.recipe import SourceInput, parse_sources
from tokengraft.recipe.resolved import move_recipe
from tokengraft.reports.rows_card import update_card
from tokengraft.results import HealReport


def heal(
    model: str | Path,
    sources: SourceInput | Sequence[SourceInput],
    output: str | Path,
    *,
    tokens: int | None = None,
    minutes: float | None = None,
    layers: bool = False,
    loss: str = "auto",
    host: str | Path | None = None,
    batch_tokens: int | None = None,
    length: int | None = None,
    learning_rate: float = 1.0,
    device: str | None = None,
    shard: bool = False,
    report_to: str | None = None,
    accept_harm: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> HealReport:
    """Train until `tokens` or `minutes` run out. An interrupted run resumes when called again.

    It trains the new rows and, with `layers`, a low-rank change of the layers. Under torchrun,
    every process must call it. docs/healing.md describes the other keywords.
    """
    with launched(device) as processes:
        options = Options(loss, layers, batch_tokens, length, learning_rate)
        budget = Budget(tokens, minutes)
        corpus = parse_sources(sources)
        checkpoint = preview_checkpoint(model)
        described = [source.model_dump(exclude_defaults=True) for source in corpus]
        request = HealRequest(
            corpus=corpus,
            budget=budget,
            options=options,
            job_name=job_name(checkpoint.folder.resolve(), described, settings_of(budget, options)),
            embedded=checkpoint,
            host=str(host) if host else None,
            device=device,
            shard=shard,
            report_to=report_to,
            accept_harm=accept_harm,
            processes=processes,
        )
        report = None
        if processes.is_main:
            report = _heal_into(user_path(output), checkpoint, request, force, progress)
        else:
            assist_healing(request, user_path(output))
        report = processes.from_main(report)
    assert report
    return report


def _heal_into(
    output: Path, model: Checkpoint, request: HealRequest, force: bool, progress: Progress | None
) -> HealReport:
    host = request.host or recorded_host(model.folder)
    inputs = [model.folder, *source_paths(request.corpus), *local_paths([host])]
    target = OutputFolder(output, "heal", inputs, force, keeps=training_of(request.job_name))
    target.check()
    with staged_model(target, {}, Steps(heal=request), progress or Progress()) as staged:
        assert staged.healed
        update_card(staged.folder, staged.healed)
        move_recipe(staged.folder, model.folder, target.path)
    return staged.healed
