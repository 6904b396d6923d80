"""Other runtimes' encodings of an export, where those runtimes are installed."""

import base64
import json
import shutil
import subprocess
import unicodedata
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from tokenizers import Tokenizer, models

from tokengraft.errors import CheckError
from tokengraft.formats.rank_files import rank_map_path
from tokengraft.formats.vocab_files import MERGES, VOCAB
from tokengraft.vocab import Vocabulary

Encode = Callable[[Sequence[str]], list[list[int]]]
_PATIENCE_SECONDS = 600


def sentencepiece_runtime(path: Path) -> Encode:
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor(model_proto=path.read_bytes())
    return lambda texts: processor.encode(list(texts))


def tiktoken_runtime(path: Path) -> Encode | None:
    if not find_spec("tiktoken"):
        return None
    import tiktoken

    extra = json.loads(rank_map_path(path).read_bytes())
    rows = map(bytes.split, path.read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in rows}
    encoding = tiktoken.Encoding(
        "export", pat_str=extra["pattern"], mergeable_ranks=ranks, special_tokens={}
    )

    def encode(text: str) -> list[int]:
        text = unicodedata.normalize(extra["normalizer"], text) if extra["normalizer"] else text
        return [extra["rank_to_id"][rank] for rank in encoding.encode_ordinary(text)]

    return lambda texts: list(map(encode, texts))


def vocab_merges_runtime(folder: Path, vocabulary: Vocabulary, original: Tokenizer) -> Encode:
    """The two files hold no pipeline and no options, so they run behind the original's."""
    keys = (
        "unk_token",
        "byte_fallback",
        "fuse_unk",
        "continuing_subword_prefix",
        "end_of_word_suffix",
    )
    options = {
        key: vocabulary.pipeline.options[key]
        for key in keys
        if vocabulary.pipeline.options.get(key)
    }
    tokenizer = Tokenizer(
        models.BPE.from_file(str(folder / VOCAB), str(folder / MERGES), **options)
    )
    tokenizer.normalizer, tokenizer.pre_tokenizer = original.normalizer, original.pre_tokenizer
    return lambda texts: [e.ids for e in tokenizer.encode_batch_fast(list(texts))]


def llama_cpp_runtime(path: Path) -> Encode | None:
    program = shutil.which("llama-tokenize")
    if not program:
        return None
    command = [
        program,
        "-m",
        str(path),
        "--ids",
        "--stdin",
        "--no-bos",
        "--no-escape",
        "--log-disable",
    ]

    def encode(text: str) -> list[int]:
        done = subprocess.run(
            command,
            input=text.encode(),
            capture_output=True,
            timeout=_PATIENCE_SECONDS,
            check=False,
        )
        if done.returncode:
            complaint = done.stderr.decode(errors="replace").strip()[-200:]
            raise CheckError(
                f"llama-tokenize cannot load the export, so it was not kept: {complaint}"
            )
        ids: list[int] = json.loads(done.stdout[done.stdout.rfind(b"[") :])
        return ids

    return lambda texts: list(map(encode, texts))
