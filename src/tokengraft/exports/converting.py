"""A model as a GGUF, by way of llama.cpp's own converter."""

import subprocess
import sys
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import numpy as np

from tokengraft.errors import InputError, require_torch
from tokengraft.files import dump_json, parse_json, read_limited, user_path, write_files
from tokengraft.formats.checkpoint import INDEX_ENDING, Checkpoint
from tokengraft.formats.gguf_container import GgufHeader, read_gguf_header
from tokengraft.formats.gguf_names import pattern_name
from tokengraft.formats.implied_pipelines import InexactError
from tokengraft.formats.loading import TOKENIZER, LoadedTokenizer
from tokengraft.formats.model_card import CARD
from tokengraft.formats.sentencepiece_model import write_sentencepiece
from tokengraft.formats.side_files import MODULES
from tokengraft.model.embedding.companions import HOST_CARD
from tokengraft.model.embedding.untying import check_may_untie
from tokengraft.model.layout import describe
from tokengraft.model.layout.kinds import sentence_modules
from tokengraft.model.record import read_embedding
from tokengraft.unicode.display import visible

CONVERTER = "convert_hf_to_gguf.py"
_WHERE_TO_GET = (
    f"{CONVERTER} is in llama.cpp's source: git clone https://github.com/ggml-org/llama.cpp"
)
_EMBEDDING = "token_embd.weight"
_TOKENS = "tokenizer.ggml.tokens"
_COMPARED_ROWS = 32
_MAX_BYTES = 64 << 20
_SENTENCEPIECE_NAMES = ("tokenizer.model", "sentencepiece.bpe.model", "spiece.model")
# Where one of these is stale, the converter prefers it in silence.
_OTHER_VOCABULARIES = ("tekken.json", "vocab.json", "merges.txt", "vocab.txt")


def find_converter(path: Path) -> Path:
    script = path / CONVERTER if path.is_dir() else path
    if not script.is_file():
        raise InputError(f"--converter {path}: there is no such script. {_WHERE_TO_GET}.")
    require_torch("llama.cpp's converter")
    return script


def convert(checkpoint: Checkpoint, tokenizer: LoadedTokenizer, script: Path, folder: Path) -> Path:
    """Convert in an empty `folder`, and return the GGUF there."""
    if checkpoint.config.get("tie_word_embeddings") is False:
        check_may_untie(checkpoint, ["llama.cpp"], "Embed and heal the tied host again.")
    name = user_path(checkpoint.name).resolve().name
    stage = folder / "model" / name  # the converter tells a reranker by its folder's name
    output = folder / "converted.gguf"
    _stage(checkpoint, tokenizer, stage)
    vocabulary = tokenizer.vocabulary
    pattern = pattern_name(vocabulary) if vocabulary.alphabet.byte_level else "default"
    runner = files(__package__) / "run_converter.py"
    command = [sys.executable, "-c", runner.read_text("utf-8"), pattern or ""]
    command += [str(script.absolute()), str(stage), "--outfile", str(output), "--outtype", "auto"]
    command += ["--model-name", name]
    dense = _dense_modules(checkpoint)
    if dense:
        command.append("--sentence-transformers-dense-modules")
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode or not output.is_file():
        lines = done.stderr.decode(errors="replace").strip().splitlines() or ["it wrote no file"]
        raise InputError(
            f"{script} failed on {checkpoint.name}: {visible(lines[-1][:300])}. Check that "
            "llama.cpp supports this architecture, that its source is whole, and that its "
            "requirements are installed beside tokengraft."
        )
    if dense and not any(
        tensor.startswith("dense_") for tensor in read_gguf_header(output).tensors
    ):
        raise InputError(
            f"llama.cpp leaves out the module {visible(dense[0])} of {checkpoint.name}, so its "
            f"vectors would not be this model's. To apply that layer yourself, take it out of "
            f"{MODULES} in a copy of the model, and export the copy."
        )
    return output


def _dense_modules(checkpoint: Checkpoint) -> list[str]:
    """The folders of the linear layers that sentence-transformers applies after pooling."""
    modules = sentence_modules(checkpoint)
    return [module["path"] for module in modules if str(module.get("type")).endswith("Dense")]


def _stage(checkpoint: Checkpoint, tokenizer: LoadedTokenizer, stage: Path) -> None:
    """The model's folder as the converter may read it: all its data, but no code and no pickle.

    Each architecture reads further files of its own, so they are not picked by name.
    """
    names = [name for name in checkpoint.listing if _is_for_the_converter(name, checkpoint)]
    checkpoint.fetch(names)
    made = {**tokenizer.side_files.for_output(), TOKENIZER: tokenizer.source}
    for name in names:
        if name.endswith("config.json"):
            made.setdefault(name, read_limited(checkpoint.folder / name, _MAX_BYTES))
    for name in made:
        if name.endswith("config.json"):
            made[name] = _without_remote_code(made[name], name)
    # It tells a reranker by the host's card too, which `embed` has renamed.
    if cards := [name for name in (CARD, HOST_CARD) if name in names]:
        made[CARD] = b"\n".join(read_limited(checkpoint.folder / n, _MAX_BYTES) for n in cards)
    with suppress(InexactError):  # its vocabulary is replaced afterwards, so any layout will do
        model = write_sentencepiece(tokenizer.vocabulary, tokenizer.side_files)
        made |= dict.fromkeys(_SENTENCEPIECE_NAMES, model)
    write_files(stage, made)
    for name in set(names) - made.keys():
        (stage / name).parent.mkdir(parents=True, exist_ok=True)
        (stage / name).symlink_to((checkpoint.folder / name).resolve())


def _is_for_the_converter(name: str, checkpoint: Checkpoint) -> bool:
    if name in checkpoint.files:
        return True
    if name in _OTHER_VOCABULARIES or name.startswith(".") or name.endswith(INDEX_ENDING):
        return False
    if name.endswith(".safetensors"):  # a head or a module, but no second copy of the model
        return not name.startswith(("model", "consolidated", "original/", "metal/"))
    return name.endswith((".json", ".jsonl", ".jinja", ".md", ".txt"))


def _without_remote_code(config: bytes, name: str) -> bytes:
    """The converter trusts `auto_map`, which can name code in any repository."""
    try:
        parsed = parse_json(config, name)
    except InputError:  # it may be of no concern to the converter, which cannot read it either
        return b""
    if not (isinstance(parsed, dict) and "auto_map" in parsed):
        return config
    return dump_json({key: value for key, value in parsed.items() if key != "auto_map"})


def _replaced_ids(header: GgufHeader, tokenizer: LoadedTokenizer) -> list[int]:
    """Where the GGUF has other ordinary tokens. Elsewhere, the host's rows may be this model's."""
    vocabulary = tokenizer.vocabulary
    pairs = enumerate(zip(header.values.get(_TOKENS, ()), vocabulary.tokens, strict=False))
    return [i for i, (theirs, ours) in pairs if theirs != ours and i not in vocabulary.reserved]


def check_same_model(checkpoint: Checkpoint, tokenizer: LoadedTokenizer, gguf: Path) -> bool:
    """Refuse a GGUF with other rows than the model's. False if its rows are quantized."""
    header, embedding = read_gguf_header(gguf), describe(checkpoint, tokenizer.vocabulary).embedding
    recorded = read_embedding(checkpoint.folder).get("changed_ids")
    ids = recorded or _replaced_ids(header, tokenizer) or range(len(tokenizer.vocabulary) // 2)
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
