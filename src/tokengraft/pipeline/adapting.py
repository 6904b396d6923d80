"""`adapt`: prune, learn, graft, prove, and only then write."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from tokengraft.compression import script_changes
from tokengraft.corpus.counting import Resources
from tokengraft.corpus.mixture import CorpusReader
from tokengraft.donor import Claim, fill_slots
from tokengraft.engine import Engine
from tokengraft.errors import InputError
from tokengraft.formats.changes import CHANGES, changed_ids, write_changes
from tokengraft.formats.llama_cpp import recognition_warnings
from tokengraft.formats.loading import TOKENIZER
from tokengraft.formats.shipped import write_tokenizer_folder
from tokengraft.formats.staging import check_folder, staged_folder, write_files
from tokengraft.pipeline.donors import donor_report, make_claims, shortfall_warnings
from tokengraft.pipeline.evaluation import gain_cap_warnings, read_held_out
from tokengraft.pipeline.inspection import token_finding
from tokengraft.pipeline.preparation import (
    Preparation,
    check_refilled,
    open_host,
    prepare,
    slots_wanted,
)
from tokengraft.pipeline.proving import prove
from tokengraft.pipeline.run_record import input_paths, resolved_recipe
from tokengraft.pipeline.weights import carry_into_model, check_model, untrained_for
from tokengraft.progress import Progress
from tokengraft.rechain import Graft
from tokengraft.recipe import RecipeInput, load_recipe
from tokengraft.reports.card import model_card
from tokengraft.reports.pages import adapt_page
from tokengraft.results import AdaptReport, Finding
from tokengraft.scripts import scripts_sharing
from tokengraft.token_rule import leading_fragment
from tokengraft.validate.promises import Surgery

_TOKENS_ON_PAGE = 5000


def adapt(
    recipe: RecipeInput,
    output: str | Path | None = None,
    *,
    overrides: Sequence[str] | Mapping[str, Any] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> AdaptReport:
    """Run a recipe, given as a path or a mapping, and write the adapted tokenizer.

    Raises `InputError` for bad input, and `CheckError` when the result breaks a promise or one of
    the recipe's limits. Either way nothing is written.
    """
    checked, progress = load_recipe(recipe, overrides), progress or Progress()
    if not (output or checked.output):
        raise InputError("The recipe has no `output`. Add one, or pass --output DIR.")
    folder = Path(output or checked.output or "").expanduser().absolute()
    inputs = input_paths(checked)
    check_folder(folder, inputs)
    reader = CorpusReader(Resources(checked.memory, workers, scheduler), progress)
    held_out = read_held_out(checked.evaluate)
    with reader.counting_ahead([source for donor in checked.donors for source in donor.corpus]):
        host = open_host(checked, reader)
        check_folder(folder, host.input_paths)
        check_model(checked, host, folder)
        prepared = prepare(checked, host, reader, untrained_for(checked, host))
        offer = prepared.offer
        wanted = slots_wanted(checked, offer)
    claims = make_claims(checked, prepared, reader)
    grafts = fill_slots(host.vocabulary, offer.order[:wanted], offer.demanded, claims, progress)
    check_refilled(offer, sum(len(graft.entries) for graft in grafts))
    donors = [donor_report(*pair) for pair in zip(checked.donors, grafts, strict=True)]
    warnings = reader.inputs.warnings
    warnings += shortfall_warnings(checked, donors, wanted)
    warnings += [w for d in checked.donors for w in gain_cap_warnings(d, prepared, reader)]
    surgery, by_donor = _settle(prepared, claims, grafts, checked.donor_scripts)
    origins = {
        token: {"donor": donor.name, "role": entry.role.value}
        for donor, graft, tokens in zip(donors, grafts, by_donor, strict=True)
        for token, entry in zip(tokens, graft.entries, strict=True)
    }
    del grafts  # they hold a vocabulary each

    adapted = surgery.adapted
    with staged_folder(folder, inputs) as staged:
        with progress.stage("write"):
            warnings += write_tokenizer_folder(staged, adapted, host)
            write_files(
                staged, {CHANGES: write_changes(host.vocabulary, host.engine, adapted, origins)}
            )
        with progress.stage("prove"):
            pa.system_memory_pool().release_unused()  # the second engine sets the peak
            written = Engine((staged / TOKENIZER).read_bytes(), "the adapted tokenizer")
            measured = prove(surgery, written, prepared, by_donor, held_out)
        warnings += recognition_warnings(adapted, host.engine, written)
        sharing = {script for lead in surgery.shared_leads for script in scripts_sharing(lead)}
        changed = changed_ids(host.vocabulary, adapted)
        report = AdaptReport(
            host=host.name,
            output=folder,
            size=len(adapted.all_ids),
            host_fingerprint=host.vocabulary.fingerprint,
            fingerprint=adapted.fingerprint,
            slots_on_offer=len(offer.order),
            slots_filled=len(surgery.grafted),
            replaced=len(changed),
            scripts=script_changes(host.vocabulary, adapted, changed),
            donors=donors,
            texts=measured.texts,
            probe=measured.probe,
            curves=measured.curves,
            samples=measured.samples,
            outside_no_drift=sorted(sharing - checked.donor_scripts),
            tokens_checked=measured.tokens_checked,
            texts_checked=measured.texts_checked,
            seconds=progress.seconds,
            warnings=list(dict.fromkeys(warnings)),
        )
        if checked.model:
            embedded, healed = carry_into_model(checked, host.vocabulary, staged, folder, progress)
            report = replace(report, embed=embedded, heal=healed)
        records = {
            "recipe.yaml": resolved_recipe(checked, folder, reader),
            "report.json": report.to_json(),
            "report.html": adapt_page(report, _findings(surgery, origins)),
            "README.md": model_card(report),
        }
        write_files(staged, {name: text.encode() for name, text in records.items()})
    return report


def _findings(surgery: Surgery, origins: Mapping[int, Mapping[str, str]]) -> list[Finding]:
    """The host's own unbuilt tokens that are still there, and the first of the new ones."""
    host, adapted = surgery.host.vocabulary, surgery.adapted
    evidence = "the host's merges did not build it either; `tokengraft audit` says why"
    inherited = [
        token_finding(adapted, t, "inherited", "not-built", evidence)
        for t in surgery.graph.unbuilt()
    ]
    return inherited + [
        token_finding(adapted, t, "new", origins[t]["role"], f'in place of "{host.display(t)}"')
        for t in surgery.grafted[:_TOKENS_ON_PAGE]
    ]


def _settle(
    prepared: Preparation, claims: Sequence[Claim], grafts: Sequence[Graft], scripts: frozenset[str]
) -> tuple[Surgery, list[list[int]]]:
    """Give the new tokens their final ids. Also returns each donor's ids."""
    adapted, places = grafts[-1].vocabulary.settled_into(prepared.host.vocabulary)
    following = iter(places)
    by_donor = [[next(following) for _ in graft.entries] for graft in grafts]
    leads = [
        lead
        for claim, graft in zip(claims, grafts, strict=True)
        for entry in graft.entries
        if len(entry.text) < 4 and (lead := leading_fragment(entry.text))
        if not claim.donor.rule.owns(entry.text)
    ]

    def examples(token: int) -> list[str]:
        return [
            text for claim in claims for text in claim.donor.examples(adapted.texts[token] or b"")
        ]

    merges = sum(graft.appended_merges for graft in grafts)
    pruned = frozenset(prepared.offer.order[: len(places)])
    return Surgery(
        prepared.graph, adapted, pruned, places, merges, scripts, leads, examples
    ), by_donor
