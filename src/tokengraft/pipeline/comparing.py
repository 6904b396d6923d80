"""`compare`: tokenizers side by side on text, and how they are related."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tokengraft.compression import sample, sample_line, text_change
from tokengraft.errors import InputError, require_torch
from tokengraft.formats.checkpoint import open_checkpoint
from tokengraft.formats.loading import LoadedTokenizer, load_tokenizer
from tokengraft.merge_graph import MergeGraph
from tokengraft.pipeline.evaluation import read_held_out
from tokengraft.pipeline.inspection import check_report_paths, write_report
from tokengraft.progress import Progress
from tokengraft.recipe import SourceInput, parse_sources
from tokengraft.reports.csv_files import comparison_csv
from tokengraft.reports.pages import comparison_page
from tokengraft.results import Comparison, Lineage, ModelScore, TextChange
from tokengraft.validate.probe import PROBE
from tokengraft.vocabulary import Vocabulary

_SAMPLED_PAIRS = 500_000
_SAMPLES = 4
_MODELS_HINT = "These folders hold models. Add --models to measure their bits per byte and speed."


def compare(
    tokenizers: Sequence[str | Path],
    *,
    text: Sequence[SourceInput] = (),
    models: bool = False,
    lines: int = 100,
    device: str | None = None,
    csv: str | Path | None = None,
    html: str | Path | None = None,
    pattern: str | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Measure each tokenizer against the first.

    With `models`, they are also loaded as causal language models, and scored in bits per byte on
    the first `lines` lines of each text.
    """
    if isinstance(tokenizers, str | Path) or len(tokenizers) < 2:
        raise InputError("`compare` needs two tokenizers or more. For one, use `audit --text`.")
    if lines < 1:
        raise InputError(f"--lines is {lines}. Set it to 1 or more.")
    progress = progress or Progress()
    texts = {held.name: held.lines for held in read_held_out(parse_sources(text))} or PROBE
    if models:
        require_torch("Comparing models")
    with progress.stage("read"):
        first, *others = loaded = [load_tokenizer(name, pattern) for name in tokenizers]
    check_report_paths((csv, html), loaded)
    with progress.stage("encode", len(texts)) as advance:
        changes: list[list[TextChange]] = [[] for _ in others]
        for name, content in texts.items():
            before = first.engine.encode(content)
            for column, other in zip(changes, others, strict=True):
                column.append(text_change(name, content, before, other.engine.encode(content)))
            advance(1)
    most_changed = sorted(changes[0], key=lambda change: -abs(change.change_percent))
    shown = {
        c.name: [sample_line(texts[c.name])] for c in most_changed[:_SAMPLES] if c.lines_changed
    }
    samples = [
        sample(name, *((t.vocabulary, t.engine.encode(line)[0]) for t in loaded[:2]))
        for name, line in shown.items()
    ]
    scores: list[ModelScore] = []
    if models:
        from tokengraft.embeddings.scoring import score_model

        for each, checkpoint in zip(loaded, list(map(open_checkpoint, tokenizers)), strict=True):
            with progress.stage("score model", len(texts)) as advance:
                heads = {name: content[:lines] for name, content in texts.items()}
                scores += score_model(checkpoint, each, heads, device, advance)
    base = MergeGraph(first.vocabulary)
    report = Comparison(
        tokenizers=[each.name for each in loaded],
        texts=changes,
        lineage=[_lineage(base, MergeGraph(other.vocabulary), other.name) for other in others],
        samples=samples,
        models=scores,
        warnings=[_MODELS_HINT] if not models and all(map(_has_weights, loaded)) else [],
    )
    if csv:
        write_report(csv, comparison_csv(report), "utf-8-sig")
    if html:
        write_report(html, comparison_page(report))
    return report


def _has_weights(tokenizer: LoadedTokenizer) -> bool:
    return any(tokenizer.path.parent.glob("*.safetensors"))


def _ids_by_meaning(vocabulary: Vocabulary) -> dict[bytes | str, int]:
    """By text, so that tokenizers of different kinds can share a token."""
    return {
        (None if index in vocabulary.special_ids else vocabulary.texts[index]) or spelling: index
        for spelling, index in vocabulary.all_ids.items()
    }


def _lineage(first: MergeGraph, second: MergeGraph, name: str) -> Lineage:
    """Agreement is the share of pairs of shared tokens that both merge in the same order."""
    ours, theirs = _ids_by_meaning(first.vocabulary), _ids_by_meaning(second.vocabulary)
    shared = np.array([(i, theirs[t]) for t, i in ours.items() if t in theirs], dtype=int).reshape(
        -1, 2
    )
    ranks = np.stack([first.ranks[shared[:, 0]], second.ranks[shared[:, 1]]], axis=1)
    ranks = ranks[(ranks >= 0).all(axis=1)]
    agreement = None
    if len(ranks) > 1:
        one, other = np.random.default_rng(0).integers(len(ranks), size=(2, _SAMPLED_PAIRS))
        order = np.sign(ranks[one] - ranks[other])[one != other]
        agreement = round(float(np.mean(order[:, 0] == order[:, 1])), 4)
    same_id = int((shared[:, 0] == shared[:, 1]).sum())
    return Lineage(name, len(second.vocabulary.all_ids), len(shared), same_id, agreement)
