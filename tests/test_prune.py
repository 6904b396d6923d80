import json
import math

import pytest
from support import hosts, text
from support.promises import assert_promises

import tokengraft
from tokengraft import InputError
from tokengraft.formats.loading import load_tokenizer


def removed(report):
    return [
        entry["token"]
        for entry in json.loads((report.output / "changes.json").read_bytes())["removed"]
    ]


def in_script(folder, script):
    vocabulary = load_tokenizer(folder).vocabulary
    return {t: i for t, i in vocabulary.ids.items() if vocabulary.scripts[i] == {script}}


@pytest.mark.parametrize("kind", ["bytes", "fallback"])
def test_each_script_keeps_its_share(recipe, small_host, kind):
    report = tokengraft.adapt(
        recipe(kind, {"tokens": None}, prune={"keep": {"hani": 0.5, "GREEK": 0.75}})
    )
    for script, share in (("Han", 0.5), ("Greek", 0.75), ("Latin", 1)):
        before, after = (
            len(in_script(folder, script)) for folder in (small_host(kind), report.output)
        )
        assert after == math.ceil(share * before)


def test_characters_go_only_where_bytes_can_spell_them(recipe):
    prune = {"keep": {"Han": 0}}
    with_fallback = tokengraft.adapt(recipe("fallback", {"tokens": None}, prune=prune))
    assert set(text.HAN) & set(removed(with_fallback))
    without = tokengraft.adapt(recipe("characters", {"tokens": None}, prune=prune))
    assert not set(text.HAN) & set(removed(without))
    assert any("of Han stay" in warning for warning in without.warnings)


@pytest.mark.parametrize("kind", ["bytes", "fallback", "unigram", "wordpiece"])
@pytest.mark.parametrize("tokens", [1, 30, 150])
def test_a_short_tail_takes_the_first_tokens_of_a_long_one(recipe, kind, tokens):
    short, long = (
        removed(tokengraft.adapt(recipe(kind, {"tokens": tokens}, prune={"tail": tail})))
        for tail in (tokens, 5000)
    )
    assert len(short) == tokens
    assert short == long


def test_a_deep_tail_leaves_digits_signs_and_protected_tokens(recipe, small_host):
    word = max(in_script(small_host("fallback"), "Latin").items(), key=lambda item: item[1])[0]
    line = text.lines(text.GREEK, 1)[0]
    prune = {"tail": 5000, "protect": word.replace("▁", " "), "protect_text": {"text": line}}
    lexicon = {"text": " ".join(text.words(text.CYRILLIC, 3000))}
    report = tokengraft.adapt(recipe("fallback", {"tokens": None, "corpus": lexicon}, prune=prune))
    assert report.replaced > 600
    assert word not in removed(report)
    kept = [line, "12+30 = 42 😊 €", "user speaketh:\n"]
    assert hosts.ids_of(report.output, kept) == hosts.ids_of(small_host("fallback"), kept)
    assert (
        in_script(small_host("fallback"), "Cyrillic").items()
        <= in_script(report.output, "Cyrillic").items()
    )


def test_a_sign_goes_when_it_is_named(recipe):
    report = tokengraft.adapt(
        recipe("fallback", {"tokens": 1}, prune={"remove": ["😊"], "tail": 9})
    )
    assert removed(report) == ["😊"]
    with pytest.raises(InputError, match=r"prune\.protect: 'no such' is not one token"):
        tokengraft.plan(recipe(prune={"tail": 9, "protect": "no such"}))


def test_the_tail_takes_dead_tokens_first_and_no_configured_id(recipe, tmp_path):
    spec = hosts.train_host("bytes")
    vocab = spec["model"]["vocab"]
    last = len(vocab) - 1
    vocab |= {"neverbuilt": last + 1, "™": last + 2}
    host = hosts.save(spec, tmp_path / "host")
    (host / "generation_config.json").write_text(json.dumps({"suppress_tokens": [last]}))
    report = tokengraft.adapt(
        recipe(host=host, prune={"tail": 3, "spare": []}, donor={"tokens": 3})
    )
    assert removed(report)[1:] == ["neverbuilt", "™"]
    assert hosts.engine_of(report.output).id_to_token(last) == hosts.engine_of(host).id_to_token(
        last
    )


@pytest.mark.parametrize("kind", ["bytes", "fallback", "unigram"])
def test_a_spelling_that_returns_after_a_wipe_keeps_its_id(recipe, small_host, kind):
    report = tokengraft.adapt(
        recipe(kind, {"tokens": None}, prune={"keep": {"Cyrillic": 0, "Han": 0.2}})
    )
    returned = (
        in_script(small_host(kind), "Cyrillic").items()
        & in_script(report.output, "Cyrillic").items()
    )
    assert report.replaced < report.slots_filled
    assert returned
    assert not {token for token, _ in returned} & set(removed(report))
    assert_promises(small_host(kind), report.output, text.lines(text.CYRILLIC, 50, seed=3))


def test_only_wipes_every_other_script(recipe):
    report = tokengraft.adapt(recipe("prepend", {"tokens": None}, prune={"only": ["Latin"]}))
    assert not in_script(report.output, "Han")
    assert not in_script(report.output, "Greek")
    assert {row.script: row.removed for row in report.scripts}["Latin"] == 0


@pytest.mark.parametrize("donor", [{"tokens": 5}, {"tokens": None, "corpus": [{"text": "їжа"}]}])
def test_a_wipe_that_cannot_be_refilled_gives_both_numbers(recipe, donor):
    with pytest.raises(InputError, match=r"wipes \d+ tokens, but the donors fill only \d slots"):
        tokengraft.adapt(recipe(donor=donor, prune={"keep": {"Greek": 0}}))


@pytest.mark.parametrize("kind", ["bytes", "fallback", "unigram", "wordpiece"])
def test_plan_measures_the_cost_that_adapt_then_has(recipe, kind):
    evaluate = {"text": "\n".join(text.lines(text.GREEK, 80, seed=4))}
    planned, done = (
        run(recipe(kind, evaluate=evaluate)) for run in (tokengraft.plan, tokengraft.adapt)
    )
    assert planned.texts == done.texts
    assert planned.texts[0].change_percent > 0
    taken = {offer.script: offer.taken for offer in planned.scripts if offer.taken}
    assert taken == {row.script: row.removed for row in done.scripts if row.removed}


def test_plan_warns_when_the_pre_tokenizer_caps_the_gain(recipe):
    donor = {"scripts": "Devanagari", "corpus": [{"text": "किताब पानी दिन रात किसी " * 20}]}
    assert any(
        "cuts Devanagari words apart" in w
        for w in tokengraft.plan(recipe("lookup", donor)).warnings
    )
    assert not tokengraft.plan(recipe("fallback", donor)).warnings
