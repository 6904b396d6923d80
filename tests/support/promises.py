"""The promises, checked with nothing but `tokenizers` and none of the product's code."""

import json

import unicodedataplus
from tokenizers import Tokenizer

from support.hosts import engine_of, spec_of


def unbuilt(folder):
    spec = spec_of(folder)
    if "merges" in spec["model"]:
        spec["model"]["ignore_merges"] = False
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    model, vocab = tokenizer.model, tokenizer.get_vocab(with_added_tokens=False)
    return {token for token in vocab if [p.value for p in model.tokenize(token)] != [token]}


def assert_promises(host, adapted, texts, scripts=("Cyrillic",)):
    before, after = engine_of(host), engine_of(adapted)
    old, new = before.get_vocab(), after.get_vocab()
    assert sorted(old.values()) == sorted(new.values())
    assert all(old[token] == new[token] for token in old.keys() & new.keys())
    for part in ("normalizer", "pre_tokenizer", "post_processor", "decoder", "added_tokens"):
        assert spec_of(host)[part] == spec_of(adapted)[part]
    assert unbuilt(adapted) <= unbuilt(host)

    drops_unknowns = getattr(before.model, "unk_token", "") is None
    for text in texts:
        was, now = (t.encode(text, add_special_tokens=False) for t in (before, after))
        old_text, new_text = before.decode(was.ids, False), after.decode(now.ids, False)
        if drops_unknowns and set(text) - set(old_text):
            characters = iter(new_text)
            assert all(character in characters for character in old_text)
        elif "<unk>" not in map(before.id_to_token, was.ids):
            assert new_text == old_text
        is_donors = any(unicodedataplus.script(character) in scripts for character in text)
        if not is_donors and all(before.id_to_token(index) in new for index in was.ids):
            assert now.ids == was.ids
