"""Tokens that the host held and never produced count as new once the result produces them."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import hosts, text
from support.models import noise, read, weights
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import tokengraft

SYLLABLES = [letter + sign for letter in "कखगतनम" for sign in ("", "\u093e", "\u093f", "\u0947")]
HINDI = text.lines(SYLLABLES, 300)
NAME = "model.embed_tokens.weight"


@pytest.fixture
def host(tmp_path):
    """As Qwen3 was: trained on whole words, and given a pattern that cuts them at their marks."""
    tokenizer = Tokenizer(models.BPE())
    plain = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    words = pre_tokenizers.Split(" ", "merged_with_next")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, plain])
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=900, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(hosts.training_text() + HINDI[:40], trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    folder = hosts.save(json.loads(tokenizer.to_str()), tmp_path / "host", config=False)
    save_file({NAME: noise(900, 16)}, folder / "model.safetensors")
    return folder


def test_widening_lists_them_and_embed_sets_their_rows(host, tmp_path):
    donor = {
        "scripts": "Devanagari",
        "tokens": 40,
        "widen": True,
        "corpus": [{"text": "\n".join(HINDI)}],
    }
    recipe = {"host": host, "model": host, "prune": {"keep": {"Han": 0.1}}, "donors": [donor]}
    report = tokengraft.adapt(recipe, tmp_path / "out")
    dead = {finding.id for finding in tokengraft.audit(host).dead}
    in_use = {token for ids in hosts.ids_of(report.output, HINDI) for token in ids}
    added = {entry["id"] for entry in read(report.output, "changes.json")["added"]}
    revived = read(report.output, "changes.json")["revived"]
    assert set() < (dead & in_use) - added <= set(revived) <= dead
    assert set(read(report.output, "embedding.json")["changed_ids"]) == added | set(revived)
    moved = np.flatnonzero((weights(host)[NAME] != weights(report.output)[NAME]).any(1))
    assert set(moved) == added | set(revived)  # random rows show no sign of training


def test_the_audit_prices_them_by_script(host):
    report = tokengraft.audit(host)
    (share,) = (each for each in report.dead_by_script if each.script == "Devanagari")
    assert 0 < share.dead < share.tokens
    assert sum(each.dead for each in report.dead_by_script) == len(report.dead)


def test_a_run_of_merges_in_one_script_is_no_earlier_graft(host, corpus, tmp_path):
    spec = hosts.spec_of(host)
    spec["model"]["merges"].sort(key=lambda pair: any(lead in "".join(pair) for lead in "ÎÏ"))
    hosts.save(spec, host, config=False)
    donor = {"scripts": "Cyrillic", "tokens": 20, "corpus": [corpus]}
    recipe = {"host": host, "model": host, "prune": {"keep": {"Han": 0.1}}, "donors": [donor]}
    output = tokengraft.adapt(recipe, tmp_path / "out").output
    assert len(read(output, "embedding.json")["changed_ids"]) == 20
