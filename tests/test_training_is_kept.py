"""Training is never lost, replaced by accident, or resumed on other weights."""

import resource
import shutil
import signal
from contextlib import contextmanager

import pytest
from safetensors.numpy import save_file
from support import text
from support.models import weights

import tokengraft
from tokengraft import InputError
from tokengraft.progress import Progress

BUDGET = {"tokens": 1500, "loss": "next-token"}


class During(Progress):
    """Runs one function as healing starts, and another as it ends."""

    def __init__(self, start=None, end=None):
        super().__init__()
        self._actions = start, end

    @contextmanager
    def show(self, name, total):
        start, end = self._actions if name == "heal" else (None, None)
        if start:
            start()
        yield lambda _: None
        if end:
            end()


def resumed(report):
    return any("esum" in warning for warning in report.warnings)


def test_a_refusal_after_the_training_keeps_it(tiny_model, recipe, tmp_path):
    healing = recipe(model=str(tiny_model()), heal=BUDGET)
    intruder = During(end=lambda: text.write(tmp_path / "out" / "notes.txt", ["mine"]))
    with pytest.raises(InputError):
        tokengraft.adapt(healing, progress=intruder)
    assert resumed(tokengraft.adapt(healing, force=True))


def test_healed_weights_make_way_only_with_force(tiny_model, recipe):
    model = str(tiny_model())
    output = tokengraft.adapt(recipe(model=model, heal=BUDGET)).output
    healed = (output / "model.safetensors").read_bytes()
    with pytest.raises(InputError, match="holds weights that `heal` trained"):
        tokengraft.adapt(recipe(model=model))
    assert (output / "model.safetensors").read_bytes() == healed
    tokengraft.adapt(recipe(model=model), force=True)
    assert (output / "model.safetensors").read_bytes() != healed


def test_a_state_resumes_only_for_the_same_weights(tiny_model, recipe, corpus, tmp_path):
    embedded = tokengraft.adapt(recipe(model=str(tiny_model()))).output
    tuned, tensors = shutil.copytree(embedded, tmp_path / "tuned"), weights(embedded)
    tensors["model.layers.1.mlp.down_proj.weight"] *= 2
    save_file(tensors, tuned / "model.safetensors", {"format": "pt"})

    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tokengraft.heal(embedded, corpus, tmp_path / "x", progress=During(end=interrupt), **BUDGET)
    other = tokengraft.heal(tuned, corpus, tmp_path / "x", **BUDGET).output
    clean = tokengraft.heal(tuned, corpus, tmp_path / "clean", **BUDGET).output
    assert (other / "model.safetensors").read_bytes() == (clean / "model.safetensors").read_bytes()


def test_a_full_disk_is_bad_input(tiny_model, recipe, corpus, tmp_path):
    embedded = tokengraft.adapt(recipe(model=str(tiny_model()))).output
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    fill = During(start=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400, limits[1])))
    try:
        with pytest.raises(InputError):
            tokengraft.heal(embedded, corpus, tmp_path / "healed", progress=fill, **BUDGET)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not (tmp_path / "healed").exists()
