"""`export`: a tokenizer for another runtime, checked against that runtime."""

from collections.abc import Sequence
from pathlib import Path

from tokengraft.corpus.reading import read_held_out
from tokengraft.corpus.sources import source_paths
from tokengraft.errors import InputError
from tokengraft.exports.exporting import RUNTIME_OF, export_tokenizer
from tokengraft.files import OutputFile, local_paths, user_path
from tokengraft.formats.loading import TokenizerInput, load_tokenizer, tokenizer_paths
from tokengraft.progress import Progress
from tokengraft.recipe import SourceInput, parse_sources
from tokengraft.results import ExportReport


def export(
    tokenizer: TokenizerInput,
    format: str,  # noqa: A002
    output: str | Path,
    *,
    into: str | Path | None = None,
    text: Sequence[SourceInput] = (),
    pattern: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> ExportReport:
    """Write a tokenizer as sentencepiece, tiktoken, vocab-merges or gguf, or refuse with why."""
    progress, model = progress or Progress(), user_path(into) if into else None
    if format not in RUNTIME_OF:
        raise InputError(f"'{format}' is no export format. Use one of: {', '.join(RUNTIME_OF)}.")
    if model and (format != "gguf" or not model.is_file()):
        raise InputError(f"--into {into}: it goes with --format gguf, and names an existing GGUF.")
    sources = parse_sources(text)
    lines = [line for held in read_held_out(sources) for line in held.lines]
    with progress.stage("read"):
        loaded = load_tokenizer(tokenizer, pattern)
    inputs = source_paths(sources) + tokenizer_paths(loaded) + local_paths([into])
    command = f"export {format} --into" if into else f"export {format}"
    file = OutputFile(user_path(output), command, inputs, force)
    return export_tokenizer(loaded, format, file, model, lines, progress)
