"""`wordfreq` lists give the forms that people write, or a warning."""

from functools import cache

import pytest

import tokengraft
from tokengraft.unicode.languages import identify
from tokengraft.words.forms import wordfreq_counts
from tokengraft.words.wordfreq_lists import list_for, wordfreq_warnings


@cache
def weights(language, every_form=False):
    counts, _ = wordfreq_counts(language, every_form, 1e-6)
    return dict(zip(counts.chunks.to_pylist(), counts.weights.tolist(), strict=True))


@pytest.mark.parametrize(
    ("language", "words"),
    [
        ("uk", "ім'я ім’я імʼя"),
        ("fr", "aujourd'hui aujourd’hui"),
        ("sr", "који Година људи књига џеп инјекција koji"),
        ("el", "της Μαΐου"),
    ],
)
def test_written_forms_are_restored(language, words):
    assert {f" {word}" for word in words.split()} <= weights(language).keys()


def test_a_serbian_list_has_the_script_that_is_asked_for():
    scripts = {code: {" који", " koji"} & weights(code).keys() for code in ("sr-Cyrl", "sr-Latn")}
    assert scripts == {"sr-Cyrl": {" који"}, "sr-Latn": {" koji"}}
    assert " који" not in weights("hr")
    assert [list_for(identify(code)) for code in ("sr", "hr", "uk-Latn")] == [
        "sr-Cyrl",
        "sh",
        None,
    ]


def test_german_has_its_sharp_s_where_the_vowel_is_long():
    german = weights("de")
    for word in ("groß", "straße", "weiß", "außerdem", "schließlich", "fußball", "spaß", "heißt"):
        assert german[f" {word}"] > german[f" {word.replace('ß', 'ss')}"]
    for word in ("dass", "wasser", "aussage", "aussehen", "kreisstadt", "schluss", "russland"):
        assert f" {word}" in german
        assert f" {word.replace('ss', 'ß')}" not in german


def test_a_guard_has_turkish_capitals():
    assert " İZMİR" in weights("tr", every_form=True)


def test_what_cannot_be_restored_is_said(recipe):
    guard = {"wordfreq": "ko", "min_frequency": 1e-4}
    assert any("morphemes" in w for w in tokengraft.adapt(recipe(donor={"guard": guard})).warnings)
    assert "Simplified" in wordfreq_warnings("zh-Hant")[0]
    assert not wordfreq_warnings("uk")
