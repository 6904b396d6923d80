"""Damage that people do by hand, and what `repair` makes of it. The engine is the judge."""

import json
import random

import pytest
from support import hosts, text
from support.hosts import handmade
from support.promises import unbuilt
from tokenizers import AddedToken

import tokengraft
from tokengraft import InputError


def without(spec, gone):
    model = spec["model"]
    model["vocab"] = {token: i for token, i in model["vocab"].items() if token not in gone}
    model["merges"] = [pair for pair in model["merges"] if not gone & {*pair, "".join(pair)}]
    return spec


def with_added(host, folder, tokens):
    tokenizer = hosts.engine_of(host)
    tokenizer.add_tokens(tokens)
    return hosts.save(json.loads(tokenizer.to_str()), folder), tokenizer


def write_json(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")


def assert_whole(folder, kept):
    """The ids have no gap, these tokens have the ids they had, and the audit passes."""
    ids = hosts.engine_of(folder).get_vocab()
    assert sorted(ids.values()) == list(range(len(ids)))
    assert kept.items() <= ids.items()
    assert tokengraft.audit(folder).passed


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["bytes", "characters"])
def test_holes_revive_what_stood_on_deleted_tokens(small_host, tmp_path, kind, seed):
    spec = hosts.spec_of(small_host(kind))
    made = ["".join(pair) for pair in spec["model"]["merges"][:200]]
    without(spec, set(random.Random(seed).sample([t for t in made if t.isascii()], 3)))
    report = tokengraft.repair(hosts.save(spec, tmp_path / "broken"), tmp_path / "fixed")
    assert report.revived
    assert len(report.bridges) + len(report.placeholders) == 3
    assert not [token for token in unbuilt(report.output) if not token.startswith("<")]
    assert_whole(report.output, spec["model"]["vocab"])


def test_a_deleted_token_returns_at_its_rank_where_appended_merges_need_more_slots(tmp_path):
    merges = ["ab", "bc", "bd", "ce", "de", ("ab", "ce"), ("ab", "de")]
    spec = without(handmade([*"abcde", *map("".join, merges)], merges), {"ab"})
    report = tokengraft.repair(hosts.save(spec, tmp_path / "broken", False), tmp_path / "fixed")
    assert [(bridge.id, bridge.token) for bridge in report.bridges] == [(5, "ab")]
    assert hosts.spec_of(report.output)["model"]["merges"] == list(map(list, merges))
    changes = json.loads((report.output / "changes.json").read_bytes())
    assert (changes["removed"], changes["added"][0]["pieces"]) == ([], [0, 1])


def test_added_tokens_behind_a_hole_get_their_ids_back(tmp_path):
    spec = without(handmade([*"ab", "ab", "ba"], ["ab", "ba"], ["<s>", "</s>"]), {"ab"})
    broken = hosts.save(spec, tmp_path / "broken")
    assert hosts.ids_of(broken, ["<s>", "ba"]) == [[3], [3]]
    report = tokengraft.repair(broken, tmp_path / "fixed")
    assert [finding.token for finding in report.placeholders] == ["<unused2>"]
    assert_whole(report.output, {"ba": 3, "<s>": 4, "</s>": 5})


@pytest.mark.parametrize("kind", ["bytes", "unigram", "wordpiece"])
def test_stale_ids_follow_their_tokens(small_host, tmp_path, kind):
    spec = hosts.spec_of(small_host(kind))
    spec["post_processor"]["special_tokens"]["<s>"]["ids"] = [40]
    tokenizer = hosts.engine_of(small_host(kind))
    tokenizer.enable_padding(pad_id=41, pad_token="</s>")
    spec["padding"] = json.loads(tokenizer.to_str())["padding"]
    broken = hosts.save(spec, tmp_path / "broken")
    write_json(broken / "config.json", {"eos_token_id": 9999, "text_config": {"bos_token_id": 40}})
    write_json(broken / "generation_config.json", {"eos_token_id": 50, "suppress_tokens": [7]})
    write_json(broken / "added_tokens.json", {"<s>": 40})
    report = tokengraft.repair(broken, tmp_path / "fixed")
    assert [finding.reason for finding in report.mended] == ["stale-id"] * 5
    fixed = hosts.engine_of(report.output)
    assert (fixed.encode("a").ids[0], fixed.padding["pad_id"]) == (1, 2)
    names = ("config.json", "generation_config.json", "added_tokens.json")
    assert [json.loads((report.output / name).read_bytes()) for name in names] == [
        {"eos_token_id": 2, "text_config": {"bos_token_id": 1}},
        {"eos_token_id": 2, "suppress_tokens": [7]},
        {"<s>": 1},
    ]


def test_an_id_whose_meaning_is_lost_is_reported_and_not_guessed(tmp_path):
    framing = {"type": "BertProcessing", "sep": ["[SEP]", 1], "cls": ["<s>", 0]}
    spec = handmade("ab", added=["<s>"], post_processor=framing)
    report = tokengraft.repair(hosts.save(spec, tmp_path / "broken", False), tmp_path / "fixed")
    assert hosts.engine_of(report.output).encode("a").ids == [2, 0, 1]
    assert ["[SEP]" in finding.evidence for finding in report.unmended] == [True]
    assert len(report.mended) == 1
    assert "still broken" in report.warnings[-1]


def test_tokens_typed_over_the_added_ones_push_them_on(tmp_path):
    spec = handmade("ab", added=["<s>", "</s>"])
    spec["model"]["vocab"]["aba"] = 2
    broken = hosts.save(spec, tmp_path / "broken")
    write_json(broken / "generation_config.json", {"eos_token_id": [3], "bos_token_id": 2})
    given = hosts.engine_of(broken).get_vocab()
    report = tokengraft.repair(broken, tmp_path / "fixed", grow=True)
    assert_whole(report.output, given)
    config = json.loads((report.output / "generation_config.json").read_bytes())
    assert config == {"eos_token_id": [given["</s>"]], "bos_token_id": given["<s>"]}
    assert "declared 2, got 3" in report.warnings[0]


def test_grow_appends_the_bridges_of_tokens_typed_into_the_vocabulary(small_host, tmp_path):
    spec = hosts.spec_of(small_host("bytes"))
    vocab, size = spec["model"]["vocab"], len(spec["model"]["vocab"])
    vocab |= {"Ġzqxjkv": size, " щедрість": size + 1}  # the second is not even in the alphabet
    broken = hosts.save(spec, tmp_path / "broken")
    assert "--grow" in tokengraft.repair(broken).left[0].evidence
    report = tokengraft.repair(broken, tmp_path / "fixed", grow=True)
    assert hosts.ids_of(report.output, [" zqxjkv щедрість"]) == [[size, size + 1]]
    assert [b.id for b in report.bridges] == list(range(size + 2, size + 2 + report.appended))
    assert_whole(report.output, hosts.engine_of(small_host("bytes")).get_vocab())
    greek = text.lines(text.GREEK, 20)
    assert hosts.ids_of(report.output, greek) == hosts.ids_of(small_host("bytes"), greek)


@pytest.mark.parametrize(
    ("kind", "tokens", "line"),
    [
        ("bytes", ["ğ", "über", "çalışma"], "dağ über çalışma"),
        ("prepend", [AddedToken("zqx", normalized=False)], "a zqxs zqx b"),
        ("characters", ["zqx"], "a zqxs azqx b"),
        ("wordpiece", ["ooo"], "a oooa ooo b"),
    ],
)
def test_added_tokens_that_corrupt_are_found_and_mended(small_host, tmp_path, kind, tokens, line):
    broken, tokenizer = with_added(small_host(kind), tmp_path / "broken", [*tokens, "<tag>"])
    assert tokenizer.decode(tokenizer.encode(line).ids) != line
    found = tokengraft.audit(broken).structure
    assert {(f.reason, f.id) for f in found} == {
        ("corrupts-text", tokenizer.token_to_id(token))
        for token in map(str, tokens)
        if "ş" not in token
    }  # ş stands for no byte, so a token with it is decoded as it is
    assert tokengraft.explain(broken, id=found[0].id).verdict.reason == "corrupts-text"
    report = tokengraft.repair(broken, tmp_path / "fixed", grow=True)
    fixed = hosts.engine_of(report.output)
    assert fixed.decode(fixed.encode(line).ids) == line
    assert found[-1].id in fixed.encode(tokenizer.id_to_token(found[-1].id)).ids
    assert fixed.token_to_id("<tag>") == tokenizer.token_to_id("<tag>")
    assert not tokengraft.audit(report.output).structure


def test_harmless_added_tokens_pass(small_host, tmp_path):
    word = AddedToken("zqx", single_word=True)
    for kind, tokens in {"bytes": ["zqx", "мова", "<t>"], "wordpiece": [word, "<t>"]}.items():
        folder, _ = with_added(small_host(kind), tmp_path / kind, tokens)
        assert not tokengraft.audit(folder).structure


def test_transformers_does_not_add_a_mended_token_again(small_host, tmp_path):
    transformers = pytest.importorskip("transformers")
    broken, tokenizer = with_added(small_host("bytes"), tmp_path / "broken", ["über"])
    listed = {a.pop("id"): a for a in hosts.spec_of(broken)["added_tokens"]}
    write_json(broken / "tokenizer_config.json", {"added_tokens_decoder": listed})
    write_json(broken / "added_tokens.json", {"über": tokenizer.token_to_id("über")})
    output = tokengraft.repair(broken, tmp_path / "fixed", grow=True).output
    opened = transformers.AutoTokenizer.from_pretrained(output)
    ids = opened.encode("über", add_special_tokens=False)
    assert (ids, opened.decode(ids)) == ([tokenizer.token_to_id("über")], "über")


def test_added_tokens_with_no_free_id_are_refused(tmp_path):
    spec = handmade("abc", added=["<s>"])
    spec["model"]["vocab"] = {"a": 0, "b": 2, "c": 3}
    with pytest.raises(InputError, match="Give them free ids"):
        tokengraft.repair(hosts.save(spec, tmp_path, False))


def test_a_config_does_not_come_to_name_a_placeholder_in_silence(tmp_path):
    spec = without(handmade(["<s>", "</s>", *"abcd"], added=["<s>", "</s>"]), {"b", "c"})
    broken = hosts.save(spec, tmp_path / "broken")
    write_json(broken / "config.json", {"eos_token_id": 3, "image_token_id": 4})
    report = tokengraft.repair(broken, tmp_path / "fixed")
    assert json.loads((report.output / "config.json").read_bytes())["eos_token_id"] == 1
    assert ["(image_token_id) names id 4" in warning for warning in report.warnings] == [True]
