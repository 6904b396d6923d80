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


def assert_promises(
    host, adapted, texts, scripts=("Cyrillic",), size=None, spent=(), special=(), widened=()
):
    """`size`, `spent` placeholders, `special` tokens and `widened` scripts lift them so far."""
    before, after = engine_of(host), engine_of(adapted)
    old, new = before.get_vocab(), after.get_vocab()
    assert sorted(new.values()) == (list(range(size)) if size else sorted(old.values()))
    survivors = sorted(old.keys() & new.keys(), key=old.get)
    if len(new) >= len(old):
        assert all(old[token] == new[token] for token in survivors)
    assert survivors == sorted(survivors, key=new.get)
    specs = spec_of(host), spec_of(adapted)
    for part in ("normalizer", "pre_tokenizer", "decoder"):
        assert specs[0][part] == specs[1][part] or (widened and part == "pre_tokenizer")
    assert [new[before.id_to_token(i)] for i in before.encode("").ids] == after.encode("").ids
    added = [{a["content"]: a for a in spec["added_tokens"]} for spec in specs]
    kept = {t: a | {"id": new[t]} for t, a in added[0].items() if t not in spent}
    assert {t: a for t, a in added[1].items() if t not in special} == kept
    assert all(after.encode(t, add_special_tokens=False).ids == [new[t]] for t in special)
    assert unbuilt(adapted) - added[1].keys() <= unbuilt(host)

    drops_unknowns = getattr(before.model, "unk_token", "") is None
    spelling_of = {index: token for token, index in old.items()}  # `id_to_token` normalizes some
    for text in texts:
        was, now = (t.encode(text, add_special_tokens=False) for t in (before, after))
        old_text, new_text = before.decode(was.ids, False), after.decode(now.ids, False)
        pieces = list(map(spelling_of.get, was.ids))
        if drops_unknowns and set(text) - set(old_text):
            characters = iter(new_text)
            assert all(character in characters for character in old_text)
        elif "<unk>" not in pieces:
            assert new_text == old_text
        if widened and not set(map(unicodedataplus.script, text)) & set(widened):
            cuts = [engine.pre_tokenizer.pre_tokenize_str(text) for engine in (before, after)]
            assert cuts[0] == cuts[1]
        is_donors = any(unicodedataplus.script(character) in scripts for character in text)
        if not is_donors and all(piece in new for piece in pieces):
            assert now.ids == [new[piece] for piece in pieces]
