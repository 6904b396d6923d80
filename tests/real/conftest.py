from functools import cache

import pytest
from support import outside

import tokengraft
from tokengraft.recipe import load_recipe


@pytest.fixture(scope="session")
def eighteen():
    return {"keep": load_recipe(outside.ROOT / "configs" / "gemma3-uk.yaml").prune.keep}


@pytest.fixture(scope="session")
def adapted(tmp_path_factory, eighteen):
    """A real host with up to 5,000 Ukrainian tokens; Gemma's include phrases."""

    @cache
    def adapt(name):
        few_slots = {"smol": 8000, "gpt2": None, "mistral_v1": None, "t5": 2000, "roberta": 2000}
        donor = {
            "scripts": "Cyrillic",
            "tokens": few_slots.get(name, 5000),
            "phrases": 0.3 if name == "gemma3" else 0,
            "corpus": outside.data("train/uk/wikipedia.txt.gz"),
        }
        prune = {"tail": few_slots[name]} if few_slots.get(name) else eighteen
        recipe = {"host": outside.host(name), "prune": prune, "donors": [donor]}
        return tokengraft.adapt(recipe, tmp_path_factory.mktemp(name) / "out").output

    return adapt
