"""How fast a chat model writes in llama.cpp, by its server's own clock.

Usage: python benchmarks/llama_server.py HOST_FOLDER OTHER_FOLDER FILE_WITH_A_REQUEST_A_LINE

Prompts are sent as ids. So this also works for a tokenizer with `phrases`, whose split pattern
llama.cpp lacks, and which `tokengraft export` therefore refuses.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from harness import ROOT, from_environment

CONVERT = ROOT / "src" / "tokengraft" / "exports" / "run_converter.py"
REPLY_TOKENS = 96


def converted(folder: Path, output: Path) -> Path:
    converter = from_environment("TOKENGRAFT_LLAMA_CPP") / "convert_hf_to_gguf.py"
    flags = ["--outfile", output, "--outtype", "q8_0"]
    command = [sys.executable, "-P", CONVERT, "smollm", converter, folder, *flags]
    subprocess.run(command, check=True, capture_output=True)
    return output


def _ask(address: str, body: dict | None = None) -> dict:
    request = Request(address, body and json.dumps(body).encode())
    with build_opener(ProxyHandler({})).open(request) as response:
        return json.load(response)


@contextmanager
def _served(gguf: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "--model", gguf, "--port", str(port), "--threads", "1", "-np", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError):
                    _ask(f"http://127.0.0.1:{port}/health")
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/completion"
        finally:
            server.terminate()


def characters_a_second(host: Path, other: Path, requests: list[str], scratch: Path) -> list[float]:
    """Of each model's greedy replies. They take turns, so that a busy machine slows both alike."""
    from transformers import AutoTokenizer

    tokenizers = [AutoTokenizer.from_pretrained(folder) for folder in (host, other)]
    characters = [0, 0]
    seconds = [0.0, 0.0]
    with (
        _served(converted(host, scratch / "host.gguf")) as first,
        _served(converted(other, scratch / "other.gguf")) as second,
    ):
        for request in requests:
            chat = [{"role": "user", "content": request}]
            for at, address in enumerate((first, second)):
                ids = tokenizers[at].apply_chat_template(chat, add_generation_prompt=True)
                body = {"prompt": ids["input_ids"], "n_predict": REPLY_TOKENS, "temperature": 0}
                reply = _ask(address, body)
                characters[at] += len(reply["content"])
                seconds[at] += reply["timings"]["predicted_ms"] / 1000
    return [count / taken for count, taken in zip(characters, seconds, strict=True)]


if __name__ == "__main__":
    host, other, asked = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch:
        requests = asked.read_text(encoding="utf-8").splitlines()
        before, after = characters_a_second(host, other, requests, Path(scratch))
    print(f"Characters a second: {before:.0f} for the host, and {after:.0f} for the other.")
