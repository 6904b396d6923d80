"""Writing a tokenizer in one of the export formats. It is kept only if its runtime agrees."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tokengraft.errors import InputError
from tokengraft.files import OutputFile, OutputFolder, write_files
from tokengraft.formats.gguf_vocabulary import write_gguf, write_into_gguf
from tokengraft.formats.implied_pipelines import InexactError, Spacing, patterns_of, unicode_form
from tokengraft.formats.loading import LoadedTokenizer
from tokengraft.formats.rank_files import rank_map_path, write_rank_file
from tokengraft.formats.sentencepiece_model import write_sentencepiece
from tokengraft.formats.vocab_files import write_vocab_merges
from tokengraft.progress import Progress
from tokengraft.results import ExportReport
from tokengraft.validate import runtimes
from tokengraft.validate.agreement import check_same_ids, sample_texts
from tokengraft.validate.own_loaders import host_reading_warnings
from tokengraft.vocab import Vocabulary
from tokengraft.vocab.split_patterns import GPT2, O200K, TEKKEN

RUNTIME_OF = {
    "sentencepiece": "sentencepiece",
    "tiktoken": "tiktoken",
    "vocab-merges": "tokenizers",
    "gguf": "llama-tokenize",
}


@dataclass(frozen=True)
class _Staged:
    """An export that is written, but not yet in its place."""

    runtime: runtimes.Encode | None  # None where it is not installed
    warnings: list[str]


def export_tokenizer(
    loaded: LoadedTokenizer,
    format_: str,
    file: OutputFile,
    into: Path | None,
    lines: Sequence[str],
    progress: Progress,
) -> ExportReport:
    runtime_name = RUNTIME_OF[format_]
    with ExitStack() as staging:  # the files take their places when this ends without an error
        try:
            with progress.stage("write"):
                staged = _stage(loaded, format_, file, into, staging)
        except InexactError as error:
            raise InputError(
                f"{loaded.name} cannot be exported exactly as {format_}, since {error}."
            ) from None
        texts = sample_texts(loaded, list(lines), normalized_only=format_ == "gguf")
        if staged.runtime:
            with progress.stage("check"):
                # llama-tokenize takes one text a run.
                batch = ["\n".join(texts)] if format_ == "gguf" else texts
                expected = loaded.engine.encode(batch)
                check_same_ids(loaded, runtime_name, expected, staged.runtime(batch))
        else:
            staged.warnings.append(
                f"{runtime_name} is not installed, so the export was not run in it."
            )
    return ExportReport(
        output=file.path,
        format=format_,
        checked_with=runtime_name if staged.runtime else None,
        texts_checked=len(texts) if staged.runtime else 0,
        warnings=[*host_reading_warnings(loaded, lines), *staged.warnings],
    )


def _stage(
    loaded: LoadedTokenizer, format_: str, file: OutputFile, into: Path | None, staging: ExitStack
) -> _Staged:
    if format_ == "vocab-merges":
        folder = OutputFolder(file.path, file.command, file.inputs, file.force)
        return _vocab_merges(loaded, folder, staging)
    if format_ == "tiktoken":
        return _tiktoken(loaded.vocabulary, file, staging)
    path = staging.enter_context(file.staged())
    return _gguf(loaded, path, into) if format_ == "gguf" else _sentencepiece(loaded, path)


def _sentencepiece(loaded: LoadedTokenizer, path: Path) -> _Staged:
    vocabulary = loaded.vocabulary
    path.write_bytes(write_sentencepiece(vocabulary, loaded.side_files))
    runtime = runtimes.sentencepiece_runtime(path.read_bytes())
    return _Staged(runtime, Spacing.of(vocabulary).warnings(vocabulary.pipeline))


def _tiktoken(vocabulary: Vocabulary, file: OutputFile, staging: ExitStack) -> _Staged:
    path = staging.enter_context(file.staged())
    ranks, rank_map = write_rank_file(vocabulary)
    path.write_bytes(ranks)
    rank_map_path(path).write_bytes(rank_map)  # where the check will look for it
    beside = replace(file, path=rank_map_path(file.path))
    staging.enter_context(beside.staged()).write_bytes(rank_map)
    warning = f"Ranks are not ids. Map them through rank_to_id in {beside.path}."
    return _Staged(runtimes.tiktoken_runtime(path), [warning, *_normalizer_warnings(vocabulary)])


def _gguf(loaded: LoadedTokenizer, path: Path, into: Path | None) -> _Staged:
    vocabulary, warnings = loaded.vocabulary, []
    if into:
        warnings.append(
            f"Only the vocabulary was replaced: {into} must hold weights from `embed` or later."
        )
        warnings += write_into_gguf(vocabulary, loaded.side_files, into, path)
    else:
        write_gguf(vocabulary, loaded.side_files, path)
    patterns = {stage.get("pattern", {}).get("Regex") for stage in vocabulary.pipeline.splitters}
    if patterns & {O200K, TEKKEN}:
        warnings.append(
            "llama.cpp tells case in ASCII only, so it cuts a word such as MÁS otherwise, as "
            "it does for the host."
        )
    if not vocabulary.alphabet.byte_level:
        with suppress(InexactError):  # the model that it goes into has a pipeline of its own
            warnings += Spacing.of(vocabulary).warnings(vocabulary.pipeline)
    return _Staged(runtimes.llama_cpp_runtime(path), warnings + _normalizer_warnings(vocabulary))


def _normalizer_warnings(vocabulary: Vocabulary) -> list[str]:
    if vocabulary.alphabet.byte_level and (form := unicode_form(vocabulary)):
        return [f"That runtime does not normalize. Give it text in {form}, as for the host."]
    return []


def _vocab_merges(loaded: LoadedTokenizer, folder: OutputFolder, staging: ExitStack) -> _Staged:
    vocabulary = loaded.vocabulary
    files = write_vocab_merges(vocabulary)
    if vocabulary.looks_up_words and (whole := vocabulary.unbuilt()):
        raise InexactError(
            f"{len(whole):,} of its tokens are reached only by whole-word look-up, which those "
            "files cannot ask for"
        )
    folder.check()
    path = staging.enter_context(folder.staged())
    write_files(path, {**files, **loaded.side_files.files})
    runtime = runtimes.vocab_merges_runtime(path, vocabulary, loaded.engine.tokenizer)
    with suppress(InexactError):
        if patterns_of(vocabulary) == (GPT2,) and not unicode_form(vocabulary):
            return _Staged(runtime, [])
    warning = "These files hold no pipeline, and this one is not GPT-2's. Give the runtime its own."
    return _Staged(runtime, [warning])
