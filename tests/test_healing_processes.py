"""`heal` in two real processes, on gloo over loopback."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import outside
from support.models import weights

import tokengraft
from tokengraft import InputError

JOB = {"tokens": 2500, "length": 64, "layers": True, "device": "cpu"}


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
    script = Path(__file__).with_name("support") / "healing_jobs.py"
    command = [sys.executable, "-m", *launcher, script, *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)


@pytest.fixture
def embedded(tiny_model, recipe, tmp_path):
    adapted = tokengraft.adapt(recipe()).output

    def make(name, tied=True, **settings):
        model = tiny_model(tied, **settings).rename(tmp_path / f"{name}-host")
        return tokengraft.embed(model, adapted, tmp_path / name).output

    return make


def test_two_processes_learn_what_one_does(embedded, small_host, corpus, tmp_path):
    transformers = outside.module("transformers")
    bert = shutil.copytree(small_host("bytes"), tmp_path / "bert")
    sizes = {"vocab_size": 1104, "hidden_size": 32, "intermediate_size": 48}
    tied, untied = embedded("tied"), embedded("untied", tied=False)
    config = transformers.BertConfig(**sizes, num_attention_heads=2, num_hidden_layers=2)
    transformers.BertModel(config).save_pretrained(bert)
    encoder = tokengraft.embed(bert, tmp_path / "out", tmp_path / "encoder").output
    jobs = {tied: JOB, untied: JOB, encoder: {"tokens": 1000, "loss": "distil", "device": "cpu"}}
    launches = [
        {"model": str(model), "sources": str(corpus), "output": f"{model}-{shard}", "shard": shard}
        | job
        for model, job in jobs.items()
        for shard in (False, True)
    ]
    done = torchrun(json.dumps(launches))
    assert done.returncode == 0, done.stderr

    for model, job in jobs.items():
        alone = tokengraft.heal(model, corpus, f"{model}-alone", **job)
        assert alone.losses and alone.processes == 1
        for shard in (False, True):
            ranks = [json.loads(Path(f"{model}-{shard}.{n}.json").read_text()) for n in (0, 1)]
            report = ranks[0]["report"]
            assert report == ranks[1]["report"]
            assert (report["processes"], report["sharded"]) == (2, shard)
            assert report["tokens"] == alone.tokens
            assert all(rank["tokens"] < 0.75 * alone.tokens for rank in ranks)
            if model != encoder:
                assert [rank["share"] for rank in ranks] == [0.5 if shard else 1] * 2
            together = weights(Path(report["output"]))
            for name, expected in weights(alone.output).items():
                assert np.abs(together[name] - expected).max() < 1e-4, (model.name, shard, name)


@pytest.mark.parametrize(
    ("name", "said", "steps_kept"),
    [
        ("SIGKILL", "Process 1 of this job has died", 3),
        ("SIGTERM", "The training is saved", 4),
        ("memory", "Out of memory on cpu", 3),
    ],
)
def test_a_job_that_loses_a_process_resumes_in_one(
    embedded, corpus, tmp_path, name, said, steps_kept
):
    from safetensors import safe_open

    model, output = embedded("embedded"), tmp_path / "healed"
    flags = ["--tokens=2500", "--length=64", "--layers", "--device=cpu", "--shard"]
    done = torchrun("signal", name, 3, "heal", model, corpus, "--output", output, *flags)
    (message,) = [line for line in done.stderr.splitlines() if line.startswith("tokengraft:")]
    assert done.returncode and said in message and "the same command resumes" in message
    assert "healing/training.py" not in done.stderr
    assert [path.name for path in tmp_path.glob("*healed*")] == [".healed.heal.safetensors"]
    with safe_open(tmp_path / ".healed.heal.safetensors", "np") as state:
        assert json.loads(state.metadata()["tokengraft"])["history"]["steps"] == steps_kept

    resumed = tokengraft.heal(model, corpus, output, **JOB)
    unbroken = tokengraft.heal(model, corpus, tmp_path / "unbroken", **JOB)
    assert resumed.warnings[0].startswith("Resumed after")
    assert resumed.held_out_after == pytest.approx(unbroken.held_out_after, abs=1e-3)


def test_what_needs_another_number_of_processes_is_refused(
    embedded, recipe, corpus, tmp_path, monkeypatch
):
    model = embedded("embedded")
    with pytest.raises(InputError, match="--shard needs several processes"):
        tokengraft.heal(model, corpus, tmp_path / "healed", tokens=9, shard=True)
    for name, value in {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match="A recipe runs in one process"):
        tokengraft.adapt(recipe(model=tmp_path / "embedded-host", heal={"tokens": 9}))
