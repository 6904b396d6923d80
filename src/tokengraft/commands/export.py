"""`export`: a tokenizer for another runtime, checked against that runtime."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from tokengraft.commands.shared.inputs import local_paths, source_paths, tokenizer_paths
from tokengraft.commands.shared.loaders import check_host_reading
from tokengraft.corpus.reading import read_held_out
from tokengraft.errors import InputError
from tokengraft.files import OutputFile, OutputFolder, write_files
from tokengraft.formats.gguf_vocabulary import write_gguf, write_into_gguf
from tokengraft.formats.loading import LoadedTokenizer, TokenizerInput, load_tokenizer
from tokengraft.formats.pipelines import InexactError, Spacing, patterns_of, unicode_form
from tokengraft.formats.rank_files import rank_map_path, write_rank_file
from tokengraft.formats.sentencepiece_model import write_sentencepiece
from tokengraft.formats.vocab_files import write_vocab_merges
from tokengraft.progress import Progress
from tokengraft.recipe import SourceInput, parse_sources
from tokengraft.results import ExportReport
from tokengraft.validate import runtimes
from tokengraft.validate.agreement import check_same_ids, sample_texts
from tokengraft.vocab.split_patterns import GPT2, O200K, TEKKEN

_RUNTIMES = {
    "sentencepiece": "sentencepiece",
    "tiktoken": "tiktoken",
    "vocab-merges": "tokenizers",
    "gguf": "llama-tokenize",
}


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
    target, progress = Path(output), progress or Progress()
    if format not in _RUNTIMES:
        raise InputError(f"'{format}' is no export format. Use one of: {', '.join(_RUNTIMES)}.")
    if into and (format != "gguf" or not Path(into).is_file()):
        raise InputError(f"--into {into}: it goes with --format gguf, and names an existing GGUF.")
    sources = parse_sources(text)
    lines = [line for held in read_held_out(sources) for line in held.lines]
    with progress.stage("read"):
        loaded = load_tokenizer(tokenizer, pattern)
    inputs = source_paths(sources) + tokenizer_paths(loaded) + local_paths([into])
    file = OutputFile(target, f"export {format}{' --into' * bool(into)}", inputs, force)
    with ExitStack() as staging:
        try:
            with progress.stage("write"):
                runtime, warnings = _write(format, loaded, file, into, staging)
        except InexactError as error:
            raise InputError(
                f"{loaded.name} cannot be exported exactly as {format}, since {error}."
            ) from None
        texts = sample_texts(loaded, lines, normalized_only=format == "gguf")
        if runtime:
            with progress.stage("check"):
                # llama-tokenize takes one text a run.
                batch = ["\n".join(texts)] if format == "gguf" else texts
                check_same_ids(
                    loaded, _RUNTIMES[format], loaded.engine.encode(batch), runtime(batch)
                )
        else:
            warnings.append(
                f"{_RUNTIMES[format]} is not installed, so the export was not run in it."
            )
    return ExportReport(
        output=target,
        format=format,
        checked_with=_RUNTIMES[format] if runtime else None,
        texts_checked=len(texts) if runtime else 0,
        warnings=[*check_host_reading(loaded, lines), *warnings],
    )


def _write(
    format_: str,
    loaded: LoadedTokenizer,
    file: OutputFile,
    into: str | Path | None,
    staging: ExitStack,
) -> tuple[runtimes.Encode | None, list[str]]:
    """Stage the files. Returns their runtime, and what its user must know."""
    vocabulary = loaded.vocabulary
    if format_ == "vocab-merges":
        folder = OutputFolder(file.path, file.command, file.inputs, file.force)
        return _write_vocab_merges(loaded, folder, staging)
    staged, beside = (
        staging.enter_context(file.staged()),
        replace(file, path=rank_map_path(file.path)),
    )
    if format_ == "sentencepiece":
        staged.write_bytes(write_sentencepiece(vocabulary, loaded.side_files))
        return runtimes.sentencepiece_runtime(staged.read_bytes()), Spacing.of(vocabulary).warnings(
            vocabulary.pipeline
        )
    if format_ == "tiktoken":
        ranks, rank_map = write_rank_file(vocabulary)
        staged.write_bytes(ranks)
        rank_map_path(staged).write_bytes(rank_map)
        staging.enter_context(beside.staged()).write_bytes(rank_map)
        runtime = runtimes.tiktoken_runtime(staged)
        warnings = [f"Ranks are not ids. Map them through rank_to_id in {beside.path}."]
    else:
        if into:
            warnings = [
                f"Only the vocabulary was replaced: {into} must hold weights from `embed` or "
                "later.",
                *write_into_gguf(vocabulary, loaded.side_files, Path(into), staged),
            ]
        else:
            write_gguf(vocabulary, loaded.side_files, staged)
            warnings = []
        runtime = runtimes.llama_cpp_runtime(staged)
        if any(
            s.get("pattern", {}).get("Regex") in (O200K, TEKKEN)
            for s in vocabulary.pipeline.splitters
        ):
            warnings.append(
                "llama.cpp tells case in ASCII only, so it cuts a word such as MÁS otherwise, as "
                "it does for the host."
            )
        if not vocabulary.alphabet.byte_level:
            with suppress(InexactError):  # the model that it goes into has a pipeline of its own
                warnings += Spacing.of(vocabulary).warnings(vocabulary.pipeline)
    if vocabulary.alphabet.byte_level and (form := unicode_form(vocabulary)):
        warnings.append(
            f"That runtime does not normalize. Give it text in {form}, as for the host."
        )
    return runtime, warnings


def _write_vocab_merges(
    loaded: LoadedTokenizer, folder: OutputFolder, staging: ExitStack
) -> tuple[runtimes.Encode, list[str]]:
    vocabulary = loaded.vocabulary
    files = write_vocab_merges(vocabulary)
    if vocabulary.looks_up_words and (whole := vocabulary.unbuilt()):
        raise InexactError(
            f"{len(whole):,} of its tokens are reached only by whole-word look-up, which those "
            "files cannot ask for"
        )
    folder.check()
    staged = staging.enter_context(folder.staged())
    write_files(staged, {**files, **loaded.side_files.files})
    try:
        plain = patterns_of(vocabulary) == (GPT2,) and not unicode_form(vocabulary)
    except InexactError:
        plain = False
    pipeline = (
        "These files hold no pipeline, and this one is not GPT-2's. Give the runtime its own."
    )
    runtime = runtimes.vocab_merges_runtime(staged, vocabulary, loaded.engine.tokenizer)
    return runtime, [] if plain else [pipeline]
