"""`compare`: tokenizers side by side on text, and how they are related."""

import math
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tokengraft.commands.shared.inputs import source_paths, tokenizer_paths
from tokengraft.commands.shared.loaders import check_host_reading
from tokengraft.commands.shared.model_scores import score_models
from tokengraft.commands.shared.report_files import ReportFiles
from tokengraft.corpus.reading import read_held_out
from tokengraft.errors import InputError, require_torch
from tokengraft.formats.checkpoint import preview_checkpoint
from tokengraft.formats.loading import LoadedTokenizer, TokenizerInput, load_tokenizer
from tokengraft.measure.compression import failure_warnings, sample, sample_line, text_change
from tokengraft.measure.lineage import lineage
from tokengraft.measure.probe import PROBE
from tokengraft.progress import Progress
from tokengraft.recipe import SourceInput, parse_sources
from tokengraft.reports.csv_files import comparison_csv
from tokengraft.reports.inspection_pages import comparison_page
from tokengraft.results import Comparison, EncoderScore, ModelScore, TextChange

_SAMPLES = 4
_MODELS_HINT = "These folders hold models. Add --models to score them too."


def compare(
    tokenizers: Sequence[TokenizerInput],
    *,
    text: Sequence[SourceInput] = (),
    models: bool = False,
    lines: int = 100,
    new_token_bias: float = 0.0,
    device: str | None = None,
    csv: str | Path | None = None,
    html: str | Path | None = None,
    pattern: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Comparison:
    """Measure each tokenizer against the first.

    With `models`, their weights are also scored on the first `lines` lines of each text: causal
    models in bits per byte and by what they write, encoders by their vectors. `new_token_bias` is
    added, while writing, to the logits of the tokens that the first lacks.
    """
    if isinstance(tokenizers, str) or not isinstance(tokenizers, Sequence) or len(tokenizers) < 2:
        raise InputError("`compare` needs two tokenizers or more. For one, use `audit --text`.")
    if lines < 1:
        raise InputError(f"--lines is {lines}. Set it to 1 or more.")
    if not math.isfinite(new_token_bias):
        raise InputError(f"--new-token-bias is {new_token_bias}. Give a number, such as 2.")
    progress = progress or Progress()
    sources = parse_sources(text)
    texts = {held.name: held.lines for held in read_held_out(sources)} or PROBE
    if models:
        require_torch("Comparing models")
        if not all(isinstance(each, str | os.PathLike) for each in tokenizers):
            raise InputError("`models` takes folders or hub names, since it needs the weights.")
    with progress.stage("read"):
        first, *others = loaded = [load_tokenizer(name, pattern) for name in tokenizers]
    inputs = source_paths(sources) + tokenizer_paths(*loaded)
    inputs += [path for each in loaded for path in _weights(each)]
    outputs = ReportFiles("compare", csv, html, inputs, force)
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
    scores, encoders = list[ModelScore](), list[EncoderScore]()
    if models:
        checkpoints = [preview_checkpoint(str(each)) for each in tokenizers]
        scores, encoders = score_models(
            checkpoints, loaded, texts, lines, device, new_token_bias, progress
        )
    every_line = [line for content in texts.values() for line in content]
    warnings = [warning for each in loaded for warning in check_host_reading(each, every_line)]
    warnings += failure_warnings(change for column in changes for change in column)
    report = Comparison(
        tokenizers=[each.name for each in loaded],
        texts=changes,
        lineage=[lineage(first.vocabulary, other.vocabulary, other.name) for other in others],
        samples=samples,
        models=scores,
        encoders=encoders,
        warnings=warnings + ([_MODELS_HINT] if not models and all(map(_weights, loaded)) else []),
    )
    outputs.write(partial(comparison_csv, report), partial(comparison_page, report))
    return report


def _weights(tokenizer: LoadedTokenizer) -> list[Path]:
    return list(tokenizer.path.parent.glob("*.safetensors*")) if tokenizer.path else []
