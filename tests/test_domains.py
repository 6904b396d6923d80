"""`allow` and `capitalised`: vocabularies for a domain."""

import pytest
from support import hosts, text
from support.promises import assert_promises

import tokengraft
from tokengraft import InputError

NAMES = [f"{a}_{b}{n}" for a in text.words(text.LATIN, 6) for b in ("qix", "zuv") for n in (2, 16)]
CODE = {"scripts": "Latin", "tokens": 40, "corpus": [{"text": " ".join([*NAMES, "2016"] * 30)}]}
DRUGS = ["zolpidem", "quetiapine", "oxcarbazepine"]


@pytest.mark.parametrize("kind", ["fallback", "unigram"])
def test_allowed_signs_join_letters_and_numbers_keep_their_ids(small_host, recipe, tmp_path, kind):
    letters = tokengraft.adapt(recipe(kind, CODE), tmp_path / "letters")
    signs = tokengraft.adapt(recipe(kind, CODE | {"allow": ["digits", "_"]}))
    assert any("Add `allow: [digits, _]`" in warning for warning in letters.warnings)
    assert not any("allow" in warning for warning in signs.warnings)
    before, after = (len(hosts.ids_of(r.output, [" ".join(NAMES)])[0]) for r in (letters, signs))
    assert after < 0.7 * before
    assert_promises(small_host(kind), signs.output, ["2016 16_2 __ 216"], ["Latin"])


@pytest.mark.parametrize("guard", [[], [{"wordfreq": "en", "min_frequency": 1e-4}]])
def test_a_word_list_guards_its_words_beside_a_hyphen(small_host, recipe, guard):
    corpus = " ".join(f"non-{name} {name}-based" for name in NAMES * 30)
    donor = CODE | {"corpus": [{"text": corpus}], "guard": guard, "tokens": 20}
    output = tokengraft.adapt(recipe("fallback", donor, prune={"keep": {"Han": 0.1}})).output
    english = ["a non-human", "home-based"]
    same = hosts.ids_of(output, english) == hosts.ids_of(small_host("fallback"), english)
    assert same == bool(guard)


def test_a_sign_at_which_the_host_cuts_gets_a_warning(recipe):
    report = tokengraft.adapt(recipe("bytes", CODE | {"allow": ["digits"], "tokens": 5}))
    assert any("always cuts there" in warning for warning in report.warnings)
    with pytest.raises(InputError, match="is not `digits` or one sign"):
        tokengraft.adapt(recipe("bytes", CODE | {"allow": ["numbers"]}))


@pytest.mark.parametrize("kind", hosts.KINDS)
def test_each_entry_is_listed_and_a_short_list_finds_room(recipe, tmp_path, kind):
    words = text.write(tmp_path / "drugs.txt", DRUGS)
    donor = {"scripts": "Latin", "words": words, "capitalised": True, "tokens": None}
    report = tokengraft.adapt(recipe(kind, donor))
    (listed,), forms = report.donors, [*DRUGS, *map(str.title, DRUGS)]
    assert "no-room" not in listed.outcomes
    assert {e.word: (e.tokens_after, e.reason) for e in listed.entries} == dict.fromkeys(
        forms, (1, None)
    )
    assert all(entry.tokens_before > 1 or kind == "wordpiece" for entry in listed.entries)
    lead, *rows = hosts.ids_of(report.output, ["a", *(f"a {form}" for form in forms)])
    assert {len(ids) - len(lead) for ids in rows} == {1}


def test_entries_that_stay_in_pieces_get_a_reason_and_a_warning(recipe, tmp_path):
    words = text.write(tmp_path / "drugs.txt", ["zolpidem", "covid19", "il-6"])
    report = tokengraft.adapt(recipe(donor={"scripts": "Latin", "words": words, "tokens": None}))
    reasons = {entry.word: entry.reason for entry in report.donors[0].entries}
    assert reasons["zolpidem"] is None
    assert reasons["covid19"] == reasons["il-6"] is not None
    assert any("2 of 3 entries are still more than one token" in w for w in report.warnings)
    assert "covid19" in (report.output / "report.html").read_text()
