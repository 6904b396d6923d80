"""What a release stored still opens."""

import json
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from released import store
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import hosts, outside
from support.models import read

import tokengraft
from tokengraft import InputError

RELEASES = sorted(path.parent for path in Path(store.__file__).parent.glob("*/facts.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def facts(request, tmp_path, monkeypatch):
    """The working directory is a copy of what that release stored."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    for path in [*tmp_path.rglob("*.yaml"), *tmp_path.rglob("report.json")]:
        store.replace_in_output(path, store.ROOT_MARK, str(tmp_path))
    for manifest in tmp_path.glob("*/tokengraft.json"):
        manifest.touch()
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("facts.json").read_bytes())


def holds(new, old):
    """Whether a value has all that an older one had."""
    if isinstance(old, dict):
        return all(holds(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_recipes_and_counts_give_the_same_new_tokens(facts):
    """Their `tail` frees other ids now, as the changelog says."""
    assert tokengraft.count({"counts": "counts.parquet"}, "sum").words == facts["words"]
    tokengraft.adapt("adapted/recipe.yaml", "again")
    old, new = (json.loads(Path(f, "changes.json").read_bytes()) for f in ("adapted", "again"))
    assert [e["token"] for e in new["added"]] == [e["token"] for e in old["added"]]

    removed = [entry["token"] for entry in old["removed"]]
    tokengraft.adapt("adapted/recipe.yaml", "as-before", overrides={"prune": {"remove": removed}})
    before, after = (hosts.spec_of(Path(f))["model"] for f in ("adapted", "as-before"))
    assert after == before
    assert tokengraft.adapt("starter.yaml", "started").replaced


def test_baselines_and_rank_files_open(facts):
    assert tokengraft.audit("adapted", baseline="baseline.json").new == []
    assert tokengraft.explain("ranks", store.SENTENCE).ids == facts["ids"]


def test_changes_give_the_same_rows(facts):
    stored = {"adapted": "embedded", "shrunk": "shrunk-embedded"}
    for adapted in filter(os.path.exists, stored):  # 0.1.0 could not shrink
        again = tokengraft.embed("host", adapted, "again").output
        old, new = (load_file(f"{folder}/model.safetensors") for folder in (stored[adapted], again))
        assert all(new[name] == pytest.approx(old[name], abs=1e-6) for name in old)


def test_healing_resumes(facts):
    outside.module("torch")
    report = tokengraft.heal("embedded", "text.txt", "healed", tokens=600)
    assert any("Resumed after" in warning for warning in report.warnings)
    assert not list(Path().glob(".healed*"))


def test_healing_goes_on_from_the_rows_that_were_learned(facts):
    """With no further learning, the rows have moved the way of the stored ones."""
    outside.module("torch")
    from safetensors.torch import load_file as load_torch

    name, ids = "transformer.wte.weight", read(Path("embedded"), "embedding.json")["changed_ids"]
    embedded = load_file("embedded/model.safetensors")[name][ids]
    if Path(".healed.heal-rows.safetensors").exists():
        stored = load_torch(".healed.heal-rows.safetensors")["input"].float().numpy()
    else:
        stored = embedded + load_file(".healed.heal.safetensors")["0.own"]
    with patch("tokengraft.model.healing.training.rate_factor", lambda _: 0.0):
        tokengraft.heal("embedded", "text.txt", "healed", tokens=600)
    change = load_file("healed/model.safetensors")[name][ids] - embedded
    assert np.corrcoef(change.ravel(), (stored - embedded).ravel())[0, 1] > 0.3


@pytest.mark.parametrize("facts", [RELEASES[2]], indirect=True)
def test_a_job_with_flags_that_are_gone_goes_on_without_them(facts):
    outside.module("torch")
    name, ids = "transformer.wte.weight", read(Path("embedded"), "embedding.json")["changed_ids"]
    embedded = load_file("embedded/model.safetensors")[name]
    with patch("tokengraft.model.healing.training.rate_factor", lambda _: 0.0):
        report = tokengraft.heal("embedded", "text.txt", "untied", tokens=600)
        tokengraft.heal("embedded", "text.txt", "fresh", tokens=600)
    assert any("Resumed after" in warning for warning in report.warnings)
    resumed, fresh = (load_file(f"{each}/model.safetensors")[name] for each in ("untied", "fresh"))
    assert np.flatnonzero((resumed != embedded).any(1)).tolist() == sorted(ids)
    assert (resumed[ids] != fresh[ids]).all()

    keys = {"model": "host", "heal": {"tokens": 300, "untie": True, "rows": "script"}}
    warnings = tokengraft.adapt("starter.yaml", "again", overrides=keys).warnings
    assert sum("has no effect in this release" in warning for warning in warnings) == 2


def test_a_folder_is_replaced_by_its_own_kind_of_run_only(facts):
    runs = {
        "adapted": lambda output: tokengraft.adapt("starter.yaml", output),
        "embedded": lambda output: tokengraft.embed("host", "copy", output),
        "trained": lambda output: tokengraft.train("text.txt", output, tokens=280),
    }
    shutil.copytree("adapted", "copy")
    for own, run in runs.items():
        for other in runs.keys() - {own}:
            with pytest.raises(InputError, match="was written by"):
                run(other)
    for own, run in runs.items():
        run(own)
    assert tokengraft.count("text.txt", "counts.parquet").words == facts["words"]


def test_an_edit_in_an_old_folder_is_seen(facts):
    card = Path("adapted/README.md")
    card.write_text("My notes.")
    os.utime(card, (card.stat().st_mtime + 60,) * 2)
    with pytest.raises(InputError, match=r"has been changed .*README\.md"):
        tokengraft.adapt("starter.yaml", "adapted")


READERS = {
    "adapted/changes.json": lambda: tokengraft.embed("host", "adapted", "new"),
    "adapted/tokengraft.json": lambda: tokengraft.adapt("starter.yaml", "adapted"),
    "embedded/embedding.json": lambda: tokengraft.heal("embedded", "text.txt", "new", tokens=1),
    "baseline.json": lambda: tokengraft.audit("adapted", baseline="baseline.json"),
    "ranks.json": lambda: tokengraft.explain("ranks", "a"),
}


@pytest.mark.parametrize("name", READERS)
def test_a_file_of_a_later_release_is_refused_by_name(facts, name):
    Path(name).write_text(json.dumps({"format_version": 99, "all else": "has changed"}))
    with pytest.raises(InputError, match=f"{name} has version 99.*Upgrade"):
        READERS[name]()


def test_a_later_recipe_or_healing_state_is_refused_by_name(facts):
    Path("later.yaml").write_text("version: 99\nall else: has changed\n")
    with pytest.raises(InputError, match=r"later\.yaml.*Upgrade"):
        tokengraft.plan("later.yaml")
    outside.module("torch")
    state = ".healed.heal.safetensors"
    with safe_open(state, "np") as file:
        record = json.loads(file.metadata()["tokengraft"]) | {"format_version": 99}
    save_file(load_file(state), state, {"tokengraft": json.dumps(record)})
    with pytest.raises(InputError, match=r"heal\.safetensors has version 99"):
        tokengraft.heal("embedded", "text.txt", "healed", tokens=600)
