"""`compare --models` on a model's own task, checked against transformers run by hand."""

import shutil
from statistics import mean

import pytest
from support import hosts, outside, text

import tokengraft
from tokengraft import InputError

LINES = [*text.lines(text.LATIN, 12, seed=5), *text.lines(text.GREEK, 18, seed=5)]
TEXT = {"text": "\n".join(LINES)}
SHRINK = {"size": 900, "prune": {"keep": {"Greek": 0.05}}}


def encoder_pair(small_host, tmp_path, head, **settings):
    torch, transformers = outside.module("torch"), outside.module("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=1100, intermediate_size=32, initializer_range=0.5, **sizes, **settings
    )
    host = shutil.copytree(small_host("wordpiece"), tmp_path / "host")
    getattr(transformers, head)(config).save_pretrained(host)
    return host, tokengraft.adapt({"host": host, "model": host, **SHRINK}, tmp_path / "out").output


def assert_agreement(pair, task, answers):
    report = tokengraft.compare([*pair, pair[0]], text=[TEXT], models=True)
    changed, itself = report.tasks
    expected = mean(a == b for a, b in zip(*map(answers, pair), strict=True))
    assert (changed.task, itself.agreement) == (task, 1.0)
    assert changed.agreement == pytest.approx(expected, abs=1e-5)
    assert expected < 1
    groups = {group.name: group for group in changed.groups}
    assert groups["kept their ids"].lines >= 12
    assert groups["kept their ids"].value == 1 > groups["used a pruned token"].value
    assert {each.line for each in changed.differences} <= set(LINES[12:])


def test_a_classifier_by_its_labels(small_host, tmp_path):
    torch = outside.module("torch")
    from transformers import AutoModelForSequenceClassification

    def labels(folder):
        model = AutoModelForSequenceClassification.from_pretrained(folder)
        rows = hosts.engine_of(folder).encode_batch(LINES)
        return [model(torch.tensor([row.ids])).logits.argmax().item() for row in rows]

    pair = encoder_pair(small_host, tmp_path, "BertForSequenceClassification", num_labels=9)
    assert_agreement(pair, "label", labels)


def test_a_tagger_by_its_entities(small_host, tmp_path, cli):
    from transformers import pipeline

    def entities(folder):
        tag = pipeline("ner", str(folder), aggregation_strategy="simple")
        return [[(e["entity_group"], e["start"], e["end"]) for e in tag(line)] for line in LINES]

    tags = dict(enumerate(["O", "B-PER", "I-PER"]))
    pair = encoder_pair(small_host, tmp_path, "BertForTokenClassification", id2label=tags)
    assert_agreement(pair, "entities", entities)
    file, page = text.write(tmp_path / "lines.txt", LINES), tmp_path / "page.html"
    output = cli("compare", *pair, "--models", "--text", file, "--html", page)[1]
    for shown in (output, page.read_text(encoding="utf-8")):
        assert "(PER)" in shown
        assert "protect_text" in shown
        assert "writ" not in shown.replace("writeText", "")


def test_an_embedder_as_a_search_in_the_first_models_vectors(small_host, tmp_path):
    torch = outside.module("torch")
    from transformers import AutoModel

    def vectors(folder):
        model, rows = AutoModel.from_pretrained(folder), hosts.engine_of(folder).encode_batch(LINES)
        means = [model(torch.tensor([row.ids])).last_hidden_state[0].mean(0) for row in rows]
        return torch.nn.functional.normalize(torch.stack(means))

    pair = encoder_pair(small_host, tmp_path, "BertModel")

    def nearest(folder):
        return (vectors(folder) @ vectors(pair[0]).T).fill_diagonal_(-2).argmax(1).tolist()

    assert_agreement(pair, "search", nearest)


def test_a_chat_model_by_its_replies(tiny_model, tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    host = tiny_model(max_position_embeddings=96, eos_token_id=list(range(2, 120)))
    shrunk = tokengraft.adapt({"host": host, "model": host, **SHRINK}, tmp_path / "out").output
    prompts = [line[:20] for line in LINES[:10]]

    def replies(folder):
        model, tokenizer = (
            AutoModelForCausalLM.from_pretrained(folder),
            AutoTokenizer.from_pretrained(folder),
        )
        for prompt in prompts:
            chat = [{"role": "user", "content": prompt.strip()}]
            given = tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
            )["input_ids"]
            written = model.generate(given, do_sample=False, max_new_tokens=48)[0, given.shape[1] :]
            stopped = written[-1].item() in model.generation_config.eos_token_id
            yield tokenizer.decode(written[:-1] if stopped else written), stopped

    asked = {"text": "\n".join(prompts)}
    report = tokengraft.compare(
        [host, shrunk, host], text=[TEXT], models=True, prompts=[asked], lines=10
    )
    before, after = (list(replies(folder)) for folder in (host, shrunk))
    changed, itself = report.tasks
    assert (changed.task, itself.agreement) == ("chat", 1.0)
    assert changed.agreement == pytest.approx(
        mean(a == b for a, b in zip(before, after, strict=True))
    )
    assert changed.stopped == pytest.approx(mean(stopped for _, stopped in after))

    (shrunk / "tokenizer_config.json").write_text("{}")
    with pytest.raises(InputError, match="has no chat template"):
        tokengraft.compare([host, shrunk], models=True, prompts=[asked])
