"""A model as a GGUF, by way of llama.cpp's own converter."""

import subprocess
import sys
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import numpy as np

from tokengraft.errors import InputError, require_torch
from tokengraft.files import dump_json, write_files
from tokengraft.formats.checkpoint import Checkpoint
from tokengraft.formats.gguf_container import read_gguf_header
from tokengraft.formats.gguf_vocabulary import pattern_name
from tokengraft.formats.implied_pipelines import InexactError
from tokengraft.formats.loading import TOKENIZER, LoadedTokenizer
from tokengraft.formats.sentencepiece_model import write_sentencepiece
from tokengraft.model.layout import describe
from tokengraft.model.record import read_embedding
from tokengraft.unicode.display import visible

CONVERTER = "convert_hf_to_gguf.py"
_WHERE_TO_GET = (
    f"{CONVERTER} is in llama.cpp's source: git clone https://github.com/ggml-org/llama.cpp"
)
_EMBEDDING = "token_embd.weight"
_COMPARED_ROWS = 32


def find_converter(path: Path) -> Path:
    script = path / CONVERTER if path.is_dir() else path
    if not script.is_file():
        raise InputError(f"--converter {path}: there is no such script. {_WHERE_TO_GET}.")
    require_torch("llama.cpp's converter")
    return script


def convert(checkpoint: Checkpoint, tokenizer: LoadedTokenizer, script: Path, folder: Path) -> Path:
    """Convert in an empty `folder`, and return the GGUF there."""
    stage, output = folder / "model", folder / "converted.gguf"
    _stage(checkpoint, tokenizer, stage)
    runner = files(__package__) / "run_converter.py"
    command = [
        sys.executable,
        "-c",
        runner.read_text("utf-8"),
        pattern_name(tokenizer.vocabulary) or "",
    ]
    command += [str(script.absolute()), str(stage), "--outfile", str(output), "--outtype", "auto"]
    command += ["--model-name", Path(checkpoint.name).name]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode or not output.is_file():
        lines = done.stderr.decode(errors="replace").strip().splitlines() or ["it wrote no file"]
        raise InputError(
            f"{script} failed on {checkpoint.name}: {visible(lines[-1][:300])}. Check that "
            "llama.cpp supports this architecture, that its source is whole, and that its "
            "requirements are installed beside tokengraft."
        )
    return output


def _stage(checkpoint: Checkpoint, tokenizer: LoadedTokenizer, stage: Path) -> None:
    """Only what the converter needs. It would run any code that a model's folder holds."""
    vocabulary, side_files = tokenizer.vocabulary, tokenizer.side_files
    staged = {**side_files.for_output(), TOKENIZER: tokenizer.source}
    for name in staged.keys() & {"config.json", "tokenizer_config.json"}:
        staged[name] = dump_json(
            {k: v for k, v in side_files.json(name).items() if k != "auto_map"}
        )
    if not vocabulary.alphabet.byte_level:
        with suppress(InexactError):
            staged["tokenizer.model"] = write_sentencepiece(vocabulary, side_files)
    write_files(stage, staged)
    for name in checkpoint.files:
        (stage / name).symlink_to((checkpoint.folder / name).resolve())


def check_same_model(checkpoint: Checkpoint, tokenizer: LoadedTokenizer, gguf: Path) -> bool:
    """Refuse a GGUF with other rows than the model's. False if its rows are quantized."""
    header, embedding = read_gguf_header(gguf), describe(checkpoint, tokenizer.vocabulary).embedding
    ids = read_embedding(checkpoint.folder).get("changed_ids") or range(
        len(tokenizer.vocabulary) // 2
    )
    ids = list(ids[:: len(ids) // _COMPARED_ROWS + 1])
    tensor, theirs = header.tensors.get(_EMBEDDING), header.rows(_EMBEDDING, ids)
    is_same = tensor is None or tensor.shape[0] == embedding.width
    if is_same and theirs is not None:
        ours = embedding.read_rows(checkpoint.folder, np.array(ids))
        lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        is_same = bool(np.median((ours * theirs).sum(axis=1) / (lengths + 1e-30)) > 0.999)
    if not is_same:
        raise InputError(
            f"{gguf} holds other weights than {checkpoint.name}, so the new tokens would mean "
            "nothing there. Convert this model instead, with --converter."
        )
    return theirs is not None
