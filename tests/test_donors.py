import json
import re

import pytest
from support import hosts, text
from support.promises import assert_promises, unbuilt
from transformers import AutoTokenizer

import tokengraft
from tokengraft import InputError
from tokengraft.words.forms import wordfreq_counts

HELD_OUT = text.lines(text.CYRILLIC, 60, seed=9)


def new_texts(report):
    added = json.loads((report.output / "changes.json").read_bytes())["added"]
    return hosts.engine_of(report.output).decode_batch([[entry["id"]] for entry in added])


@pytest.mark.parametrize("characters", [False, True])
def test_a_trained_tokenizer_stands_by_itself(corpus, tmp_path, characters):
    report = tokengraft.train(corpus, tmp_path / "own", tokens=600, characters=characters)
    opened = AutoTokenizer.from_pretrained(report.output)
    assert len(opened) == report.size == 600
    assert report.byte_level != characters
    for line in [*HELD_OUT, "Unseen 中 😀\n\ttext"]:
        assert opened.decode(opened.encode(line)) == line
    assert sum(map(len, hosts.ids_of(report.output, HELD_OUT))) < 2.5 * len(
        " ".join(HELD_OUT).split()
    )
    assert tokengraft.audit(report.output).passed


@pytest.mark.parametrize("kind", hosts.BPE_KINDS)
def test_train_follows_its_host(corpus, small_host, tmp_path, kind):
    output = tokengraft.train(corpus, tmp_path / "own", tokens=500, host=small_host(kind)).output
    for stage in ("normalizer", "pre_tokenizer"):
        assert hosts.spec_of(output)[stage] == hosts.spec_of(small_host(kind))[stage]
    trained = hosts.engine_of(output)
    encoding = trained.encode(HELD_OUT[0] + " 😀")
    assert encoding.tokens[0] == "<s>"
    assert trained.decode(encoding.ids) == HELD_OUT[0] + " 😀"
    assert tokengraft.audit(output).passed


@pytest.mark.parametrize("kind", hosts.KINDS)
@pytest.mark.parametrize("characters", [False, True])
def test_a_tokenizer_of_either_kind_grafts_into_any_host(
    recipe, small_host, corpus, tmp_path, kind, characters
):
    donor = tokengraft.train(corpus, tmp_path / "own", tokens=700, characters=characters).output
    report = tokengraft.adapt(recipe(kind, {"tokenizer": donor}))
    assert report.slots_filled == 100
    assert report.donors[0].outcomes["already-there"] > 0
    assert_promises(small_host(kind), report.output, HELD_OUT)


def test_words_become_single_tokens_or_are_refused_with_the_reason(recipe, tmp_path):
    words = text.write(
        tmp_path / "words.txt", ["Дніпропетровськ", "будь-який", "и\u0306од", "Kyiv", "о"]
    )
    report = tokengraft.adapt(recipe("lookup", {"words": words}))
    encodings = hosts.ids_of(report.output, [" Дніпропетровськ", "Дніпропетровськ", " йод"])
    assert [len(ids) for ids in encodings] == [1, 1, 1]
    (donor,) = report.donors
    assert donor.examples["split-by-pre-tokenizer"] == [" будь-який", "будь-який"]
    assert donor.examples["outside-donor-scripts"] == [" Kyiv", "Kyiv"]
    assert "о" in donor.examples["already-there"]
    assert donor.roles["bridge"] > 0
    assert donor.slots == report.replaced


def test_a_bridge_serves_as_many_words_as_it_can(recipe, tmp_path):
    host = hosts.handmade([*"абвгд ", "xx", "xxx", "xxxx", "yy", "yyy"], model={"unk_token": " "})
    words = text.write(tmp_path / "words.txt", ["авг", "бвг", "двг"])
    donor = {"words": words, "tokens": 3}
    report = tokengraft.adapt(
        recipe(host=hosts.save(host, tmp_path / "host", False), prune={"tail": 5}, donor=donor)
    )
    assert "вг" in new_texts(report)


def test_a_donor_with_nothing_new_is_an_error(recipe, small_host):
    with pytest.raises(InputError, match=r"offers nothing new \(of its tokens: \d+ already-there"):
        tokengraft.adapt(recipe("fallback", {"tokenizer": small_host("fallback")}))
    with pytest.raises(InputError, match="has no Thai token"):
        tokengraft.adapt(recipe(donor={"tokenizer": small_host("fallback"), "scripts": "Thai"}))


def test_the_first_of_two_donors_gets_a_token_that_both_claim(recipe, tmp_path):
    words = text.write(tmp_path / "words.txt", ["їжачок"])
    donors = [{"name": name, "scripts": "Cyrillic", "words": words, "tokens": 30} for name in "AB"]
    report = tokengraft.adapt(recipe(donors=donors))
    assert report.donors[0].slots == report.replaced
    assert report.donors[1].outcomes == {"already-there": 2}
    assert any("B adds nothing new" in warning for warning in report.warnings)


def test_donors_share_a_budget_by_gain(recipe, corpus):
    def slots(weight):
        other = {
            "scripts": "Ethiopic",
            "corpus": {"text": "\n".join(text.lines(text.ETHIOPIC, 300))},
        }
        donors = [{"scripts": "Cyrillic", "corpus": corpus}, {**other, "weight": weight}]
        return [donor.slots for donor in tokengraft.adapt(recipe(donors=donors, tokens=150)).donors]

    even, tilted = slots(1), slots(0.1)
    assert sum(even) == sum(tilted) == 150
    assert 0 < tilted[1] < even[1] < 150


@pytest.mark.parametrize("kind", hosts.KINDS)
@pytest.mark.parametrize("method", ["continue", "bpe"])
def test_guarded_text_keeps_its_ids(recipe, small_host, kind, method):
    guarded = ["\n".join(text.lines(text.LATIN, 2, seed)) for seed in range(100)]
    cousin = text.words(text.LATIN, 400) + text.words(text.LATIN[::-1], 400)
    donor = {"scripts": "Latin", "method": method, "corpus": {"text": " ".join(cousin)}}
    prune = {"keep": {"Han": 0.1, "Greek": 0.1}, "tail": 100}
    expected = hosts.ids_of(small_host(kind), guarded)

    unguarded = tokengraft.adapt(recipe(kind, donor, prune=prune))
    assert any("no `guard`" in warning for warning in unguarded.warnings)
    assert hosts.ids_of(unguarded.output, guarded) != expected
    report = tokengraft.adapt(
        recipe(kind, {**donor, "guard": {"text": "\n".join(guarded)}}, prune=prune)
    )
    assert report.slots_filled == 100
    assert hosts.ids_of(report.output, guarded) == expected


@pytest.mark.parametrize("kind", ["fallback", "prepend"])
def test_phrases_span_words_and_plain_tokens_never_do(recipe, small_host, kind):
    plain = new_texts(tokengraft.adapt(recipe(kind, {"tokens": 250})))
    assert all(re.fullmatch(r" ?[^\W\d]+", token) for token in plain)
    report = tokengraft.adapt(recipe(kind, {"tokens": 250, "phrases": 0.4}))
    spanning = [token for token in new_texts(report) if len(token.split()) > 1]
    assert 0 < len(spanning) <= 100
    assert all(re.search("[а-я]", token) and not re.search(r"[\d\n]", token) for token in spanning)
    assert_promises(small_host(kind), report.output, HELD_OUT + text.lines(text.LATIN, 50))


@pytest.mark.parametrize("kind", ["bytes", "characters", "unigram"])
def test_phrases_are_refused_where_the_host_cuts_at_spaces(recipe, kind):
    with pytest.raises(InputError, match="can span words"):
        tokengraft.adapt(recipe(kind, {"phrases": 0.3}))


def test_a_share_outweighs_size(recipe, corpus):
    def learns_the_rare_word(**share):
        sources = [str(corpus), {"text": "жжщщ", **share}]
        return "жжщщ" in new_texts(tokengraft.adapt(recipe("fallback", {"corpus": sources})))

    assert learns_the_rare_word(share=0.5)
    assert not learns_the_rare_word()


@pytest.mark.parametrize(
    ("language", "forms"),
    [("uk", {" київ", " Київ", "Київ"}), ("tr", {" İstanbul"}), ("el", {" της"}), ("ja", {"日本"})],
)
def test_word_lists_get_their_written_forms(language, forms):
    assert forms <= set(wordfreq_counts(language, every_form=False)[0].chunks.to_pylist())


def test_a_token_that_only_look_up_reached_is_built_without_a_slot(recipe, tmp_path):
    spec = hosts.train_host("lookup")
    spelled = hosts.engine_of(hosts.save(spec, tmp_path / "host")).pre_tokenizer.pre_tokenize_str
    token = spelled(" " + max(text.words(text.CYRILLIC, 400)[:3], key=len) + "ї")[0][0]
    spec["model"]["vocab"][token] = len(spec["model"]["vocab"])
    host = hosts.save(spec, tmp_path / "host")
    report = tokengraft.adapt(recipe(host=host))
    assert report.replaced == 100
    assert token in unbuilt(host) - unbuilt(report.output)
