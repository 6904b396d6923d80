"""explain, compare and repair."""

import pytest
from support import hosts, text
from support.hosts import handmade
from support.promises import unbuilt

import tokengraft
from tokengraft import InputError
from tokengraft.unicode.alphabet import BYTE_CHARACTERS

STOLEN = handmade([*"abc", "ab", "bc", "abc"], ["ab", "bc", ("a", "bc")])


@pytest.mark.parametrize("kind", hosts.KINDS)
def test_explain_ends_where_the_engine_does(small_host, kind):
    line = text.lines(text.GREEK, 1)[0].lower() + "</s>" + text.lines(text.LATIN, 1)[0]
    report = tokengraft.explain(small_host(kind), line)
    assert report.ids == hosts.ids_of(small_host(kind), [line])[0]
    by_id = {node.id: node for node in report.derivations}
    final = [piece for steps in report.steps for piece in steps[-1].pieces]
    assert final == [by_id[token].text for token in report.ids if by_id[token].text != "</s>"]


def test_explain_shows_bytes_readably_and_gives_a_witness(tmp_path):
    stage = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    spec = handmade([*BYTE_CHARACTERS, "ĠÐ", "ĠÐ¼"], ["ĠÐ", ("ĠÐ", "¼")], pre_tokenizer=stage)
    folder = hosts.save(spec, tmp_path, False)
    assert tokengraft.explain(folder, "ĠÐ¼") == tokengraft.explain(folder, token=" м")
    verdict = tokengraft.explain(folder, id=256).verdict
    assert (verdict.text, verdict.status, verdict.builds) == (" \\xd0", "fragment", 1)
    assert 256 in hosts.ids_of(folder, [verdict.witness])[0]


def test_explain_says_where_a_dead_token_fails(cli, tmp_path):
    status, output, _ = cli("explain", hosts.save(STOLEN, tmp_path, False), "--token", "abc")
    assert status == 0
    assert 'earlier-merge: merge 0 ("a" + "b")' in output
    assert "ab|c" in output
    with pytest.raises(InputError, match="No token has the id 99"):
        tokengraft.explain(tmp_path, id=99)


def test_compare_gives_drift_and_lineage(recipe, small_host, corpus):
    adapted = tokengraft.adapt(recipe(evaluate=[str(corpus)]))
    report = tokengraft.compare(
        [small_host("bytes"), adapted.output, small_host("unigram")], text=[corpus]
    )
    assert report.texts[0] == adapted.texts
    child, stranger = report.lineage
    assert child.shared_tokens == child.shared_ids == adapted.size - 100
    assert child.merge_order_agreement == 1
    assert stranger.shared_ids < stranger.shared_tokens
    assert stranger.merge_order_agreement is None


def test_compare_sees_a_reversed_merge_order(tmp_path):
    tokens = [*"abcd", "ab", "cd"]
    pair = [
        hosts.save(handmade(tokens, m), tmp_path / m[0], False)
        for m in (["ab", "cd"], ["cd", "ab"])
    ]
    assert tokengraft.compare(pair).lineage[0].merge_order_agreement == 0


def test_repair_revives_without_moving_an_id(tmp_path):
    broken = hosts.save(STOLEN, tmp_path / "broken", False)
    assert tokengraft.repair(broken).output is None
    report = tokengraft.repair(broken, tmp_path / "fixed")
    assert [finding.token for finding in report.revived] == ["abc"]
    assert (report.changed_texts[0].before, report.changed_texts[0].after) == (["ab", "c"], ["abc"])
    assert hosts.spec_of(report.output)["model"]["vocab"] == STOLEN["model"]["vocab"]
    assert tokengraft.audit(report.output).passed


def test_a_bridge_takes_the_slot_of_a_token_beyond_help(tmp_path):
    spec = handmade([*"abcd ", "abc", "ddd", "a b"], pre_tokenizer={"type": "WhitespaceSplit"})
    spec["model"]["vocab"]["?"] = spec["model"]["vocab"].pop(" ")
    report = tokengraft.repair(hosts.save(spec, tmp_path / "broken", False), tmp_path / "fixed")
    assert [(finding.id, finding.token) for finding in report.bridges] == [(7, "ab")]
    assert [finding.token for finding in report.revived] == ["abc"]
    assert [finding.token for finding in report.left] == ["ddd"]
    assert "no slot was free" in report.left[0].evidence


def test_a_dormant_merge_cannot_wake_and_kill(tmp_path):
    merges = [("abc", "d"), "ab", "bc", ("a", "bc"), ("a", "b"), ("z", "z")]
    spec = handmade([*"abcd", "ab", "bc", "abc", "abcd"], merges)
    report = tokengraft.repair(hosts.save(spec, tmp_path / "broken", False), tmp_path / "fixed")
    assert {finding.reason for finding in report.mended} == {"duplicate-merge", "missing-token"}
    assert not unbuilt(report.output)
    assert tokengraft.audit(report.output).passed


def test_repair_refuses_what_it_cannot_mend(small_host, tmp_path):
    with pytest.raises(InputError, match="not a plain BPE"):
        tokengraft.repair(small_host("unigram"))
    spec = handmade("ab")
    spec["model"]["vocab"]["c"] = 0
    with pytest.raises(InputError, match="without changing ids"):
        tokengraft.repair(hosts.save(spec, tmp_path, False))
