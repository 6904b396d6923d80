"""Real hosts, corpora and programs. Under .ci/run nothing may be skipped for lack of them."""

import importlib
import importlib.util
import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HUB_HOSTS = {
    "smol": SMOL,
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "whisper": "openai/whisper-tiny",
    "xlmr": "FacebookAI/xlm-roberta-base",
    "t5": "google-t5/t5-small",
    "mbert": "google-bert/bert-base-multilingual-cased",
}


def lacking(reason):
    if os.environ.get("TOKENGRAFT_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)


def path_from(variable):
    if variable in os.environ.get("TOKENGRAFT_MAY_LACK", "").split():
        pytest.skip(f"{variable} comes from the folder of test data, which is absent")
    if not os.environ.get(variable):
        lacking(f"{variable} is not set; see docs/development.md")
    return Path(os.environ[variable])


def module(name):
    if not importlib.util.find_spec(name):
        lacking(f"{name} is not installed")
    return importlib.import_module(name)


def program(name):
    return shutil.which(name) or lacking(f"{name} is not on PATH")


def in_llama_cpp(path, lines):
    """The ids of one text of all the lines, since the program takes one a run."""
    flags = ["--ids", "--stdin", "--no-bos", "--no-escape", "--log-disable"]
    command, text = [program("llama-tokenize"), "-m", path, *flags], "\n".join(lines).encode()
    return json.loads(subprocess.run(command, input=text, capture_output=True, check=True).stdout)


def greedy_in_llama_cpp(path, prompt, tokens):
    """The prompt with its continuation."""
    flags = ["-p", prompt, "-n", str(tokens), "--temp", "0", "-no-cnv", "-t", "1"]
    command = [program("llama-completion"), "-m", path, *flags]
    done = subprocess.run(command, capture_output=True, check=True, stdin=subprocess.DEVNULL)
    return done.stdout.decode(errors="replace").strip()


def data(name):
    return path_from("TOKENGRAFT_DATA") / name


def eval_lines(name):
    lines = data(f"eval/{name}.txt").read_text(encoding="utf-8").split("\n")
    return [line.strip() for line in lines if line.strip()]


def all_eval_lines(step=1):
    return [x for path in sorted(data("eval").glob("*.txt")) for x in eval_lines(path.stem)[::step]]


def hub(repository, weights=False):
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.txt", "*.model"]
    if weights:
        patterns.append("model.safetensors")
    try:
        return Path(snapshot_download(repository, allow_patterns=patterns))
    except Exception as error:
        lacking(f"the hub does not serve {repository}: {error}")


def host(name):
    if name not in HUB_HOSTS:
        return path_from("TOKENGRAFT_HOSTS") / name
    if not (os.environ.get("TOKENGRAFT_HUB") or os.environ.get("TOKENGRAFT_HOSTS")):
        lacking("it downloads from the hub; set TOKENGRAFT_HUB=1 to allow that")
    return hub(HUB_HOSTS[name])


@cache
def _judge_module():
    spec = importlib.util.spec_from_file_location("judge", path_from("TOKENGRAFT_JUDGE"))
    loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


def judged(host_folder, adapted, files):
    """The independent judge's figures per text, once it has found the promises kept."""
    verdict = _judge_module().judge(host_folder, adapted, files)
    assert verdict["same_id_set"]
    assert not verdict["stages_changed"]
    for key in (
        "survivors_moved",
        "added_tokens_lost",
        "unreachable_introduced",
        "new_tokens_split",
    ):
        assert verdict[key] == 0, key
    return {Path(name).stem: figures for name, figures in verdict["texts"].items()}


def per_host(*names):
    """Parameters that keep one host's tests on one worker, which then adapts it only once."""
    return [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names]
