"""What `compare --models` says of the text that a model writes, against transformers by hand."""

import json
import math
import random
import shutil

import pytest
from support import architectures, hosts, outside, text
from support.models import new_pieces

import tokengraft
from tokengraft import InputError
from tokengraft.formats.loading import load_tokenizer
from tokengraft.model.scoring.replies import Reply, Speller

PROMPTS = [line[: 12 + 5 * n].strip() for n, line in enumerate(text.lines(text.CYRILLIC, 3))]
STARTS = [" ".join(line.split()[:2]) for line in text.lines(text.CYRILLIC, 4, seed=3)]
TEXT = {"text": "\n".join(f"{start} {'я' * 80}" for start in STARTS)}
END = 2
FIGURES = ("speed_up", "spelled_out", "first_bits_per_byte")


def loaded(folder):
    auto_class = outside.module("transformers").AutoModelForCausalLM
    return auto_class.from_pretrained(folder).requires_grad_(False)


def edited(folder, output, edit):
    network = loaded(folder)
    edit(network)
    network.save_pretrained(shutil.copytree(folder, output, dirs_exist_ok=True))
    return output


def confined(folder, output, allowed):
    """The model, made to write none but these ids."""

    def edit(network):
        network.model.embed_tokens.weight[:, 0] = 1
        for layer in network.model.layers:
            layer.self_attn.o_proj.weight[0] = layer.mlp.down_proj.weight[0] = 0
        network.lm_head.weight[:, 0] = -1000
        network.lm_head.weight[allowed, 0] = 0

    return edited(folder, output, edit)


@pytest.fixture
def host(tiny_model):
    return tiny_model(tied=False, max_position_embeddings=96, eos_token_id=END)


def by_hand(first, folder, prompts, most, choose=lambda logits, _: logits.argmax()):
    """The three figures, a prompt and a token at a time."""
    torch = outside.module("torch")
    first_model, model = loaded(first), loaded(folder)
    first_engine, engine = hosts.engine_of(first), hosts.engine_of(folder)
    taken = own = theirs = size = bits = 0
    for number, prompt in enumerate(prompts):
        given = engine.encode(prompt, add_special_tokens=False).ids
        written = []
        luck = random.Random(number)
        while len(written) < most:
            token = int(choose(model(torch.tensor([given + written])).logits[0, -1], luck))
            if token == END:
                break
            written.append(token)
        reply = engine.decode(written)
        ids = first_engine.encode(reply, add_special_tokens=False).ids
        before = first_engine.encode(prompt, add_special_tokens=False).ids
        logs = first_model(torch.tensor([before + ids])).logits[0].log_softmax(-1)
        bits -= sum(logs[at, t].item() for at, t in enumerate(ids, len(before) - 1)) / math.log(2)
        taken += len(written)
        own += len(engine.encode(reply, add_special_tokens=False).ids)
        theirs += len(ids)
        size += len(reply.encode())
    return pytest.approx([theirs / taken, taken / own - 1, bits / size], abs=2e-3)


def figures(record):
    return [getattr(record, name) for name in FIGURES]


def test_speed_up_spelled_out_and_the_first_models_loss(tiny_model, recipe, tmp_path, cli):
    torch = outside.module("torch")
    host = tiny_model(tied=False, eos_token_id=END)
    grafted = tokengraft.adapt(recipe(model=str(host))).output
    engine = hosts.engine_of(grafted)
    whole = [n for n in new_pieces(grafted) if "\ufffd" not in engine.decode([n])]
    other = confined(grafted, tmp_path / "other", whole)
    files = [
        text.write(tmp_path / "prompts.txt", PROMPTS),
        text.write(tmp_path / "text.txt", TEXT["text"].splitlines()),
    ]
    report = tokengraft.compare(
        [host, other], text=files[1:], models=True, prompts=files[0], sample=True
    )
    score = report.models[1]

    def draw(logits, luck):
        return torch.searchsorted(logits.softmax(-1).cumsum(-1), luck.random())

    chats = [f"<s>user speaketh:\n{each}</s>\n<s>assistant speaketh:\n" for each in PROMPTS]
    starts = [f"<s>{start}" for start in STARTS]
    assert figures(score) == by_hand(host, other, chats, 128)
    assert figures(score) == figures(score.chat[0]) == figures(report.tasks[0])
    assert figures(score.plain) == by_hand(host, other, starts, 24)
    assert figures(score.sampled) == by_hand(host, other, starts, 24, draw)
    assert score.speed_up > 1.5
    assert score.sampled.spelled_out != 0

    page = tmp_path / "page.html"
    flags = ["--models", "--prompts", files[0], "--text", files[1], "--html", page]
    for shown in (cli("compare", host, other, *flags)[1], page.read_text(), report._repr_html_()):
        assert f"writes {score.speed_up:.2f} times as fast as" in shown
        assert f"in chat, and {score.plain.speed_up:.2f} times on plain text" in shown
        assert "differs in 3 of 3 replies" in shown
        assert f"is {score.first_bits_per_byte:.2f} bits per byte" in shown


def test_a_model_without_a_template_is_measured_on_plain_text(host, tmp_path):
    (host / "tokenizer_config.json").write_text("{}")
    mute = confined(host, tmp_path / "mute", [END])
    report = tokengraft.compare([host, host, mute], text=[TEXT], models=True)
    _, itself, silent = report.models
    assert figures(itself) == figures(itself.plain)
    assert (itself.chat, itself.sampled, report.tasks) == ([], None, [])
    assert figures(silent) == [None] * 3
    assert "its continuations are all the same" in report._repr_html_()
    assert "mute writes nothing" in report._repr_html_()


def test_broken_bytes_are_counted_and_agree_with_nothing_else(host, tmp_path):
    lead_bytes = (hosts.engine_of(host).token_to_id(byte) for byte in "ÐÑ")
    one, other = (confined(host, tmp_path / str(n), [n]) for n in lead_bytes)
    report = tokengraft.compare([one, other, one, host], text=[TEXT], models=True, lines=3)
    assert [task.agreement for task in report.tasks] == [0, 1, 0]
    (chat,) = report.models[1].chat
    assert (chat.replies, chat.broken, chat.looping, chat.speed_up) == (3, 3, 3, 1)
    assert "loops in 3 and breaks a character in 3" in report._repr_html_()
    assert "on plain text; it" in report._repr_html_()
    assert "on plain text, where" not in report._repr_html_()

    after_host = tokengraft.compare([host, one], text=[TEXT], models=True, lines=3)
    assert "on plain text, where 3 of 3 continuations loop (0 of" in after_host._repr_html_()


def reply_of(content, stopped=False):
    return Reply([bytes([byte]) for byte in content], [False] * len(content), stopped)


def test_only_the_models_own_faults_count():
    cut = "да".encode()[:-1]
    assert not reply_of(cut).is_broken
    assert reply_of(cut, stopped=True).is_broken
    assert reply_of(cut + b" and on").is_broken
    assert reply_of(b"Well. " + b"It is so. " * 3 + b"It i").loops
    assert not reply_of(b"It is so. " * 4, stopped=True).loops
    assert not reply_of(b"The distance is about 150,000,000,000").loops
    assert reply_of(cut).answer.agrees_with(reply_of("да!".encode(), stopped=True).answer)
    assert not reply_of(b"Yes", stopped=True).answer.agrees_with(reply_of(b"Yes, but").answer)


@pytest.mark.parametrize("kind", ["bytes", "fallback", "prepend"])
def test_a_tokenizers_own_spelling_is_not_spelled_out(small_host, kind):
    """From any token on, so also inside a word and inside a character, and after a special one."""
    speller = Speller(load_tokenizer(small_host(kind)))
    line = f"{text.lines(text.LATIN, 1)[0]} ☃ 🎉"
    ids = hosts.engine_of(small_host(kind)).encode(line).ids
    assert speller.reply(ids, ()).text.removeprefix("<s>").strip() == line
    for start in range(len(ids)):
        assert speller.tokens_for(speller.reply(ids[start:-1], ())) == len(ids[start:-1])


def test_a_models_generation_settings_change_nothing(host, tmp_path):
    other = shutil.copytree(host, tmp_path / "other")
    settings = {"eos_token_id": END, "stop_strings": ["a"], "do_sample": True, "top_k": 5}
    settings |= {"repetition_penalty": 9.0, "num_beams": 2, "max_new_tokens": 3}
    (other / "generation_config.json").write_text(json.dumps(settings))
    report = tokengraft.compare([other, host], text=[TEXT], models=True, lines=3)
    assert report.tasks[0].agreement == 1
    assert report.models[0].samples == report.models[1].samples


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "mamba", "rwkv", "trocr"])
def test_a_batch_writes_what_each_row_writes_alone(small_host, tmp_path, model_type):
    torch = outside.module("torch")
    from tokengraft.model.scoring.generating import Generator

    network = loaded(architectures.build(model_type, small_host("bytes"), tmp_path / "m").folder)
    rows = [list(range(50, 50 + length)) for length in (2, 14, 5)]
    alone = [
        network.generate(torch.tensor([row]), max_new_tokens=6, eos_token_id=None)[0, -6:].tolist()
        for row in rows
    ]
    assert Generator(network).greedy(rows, 6) == alone


def with_template(folder, output, template):
    shutil.copytree(folder, output)
    (output / "chat_template.jinja").write_text(template)
    return output


def test_conversations_reach_a_template_that_wants_parts(tiny_model, tmp_path):
    host = tiny_model(max_position_embeddings=160)
    in_parts = "{% for part in m.content %}{{ part.text }}{% endfor %}"
    template = hosts.TEMPLATE.replace("{{ m.content }}", in_parts)
    other = with_template(host, tmp_path / "other", template)
    records = [
        {
            "messages": [{"role": "system", "content": "a"}, {"role": "user", "content": content}],
            "tools": [{"name": "clock"}],
        }
        for content in ("one\ntwo", "long " * 99)
    ]
    report = tokengraft.compare([host, other], text=[TEXT], models=True, prompts={"texts": records})
    assert (report.tasks[0].lines, report.tasks[0].agreement) == (2, 1)
    assert "leaves out the `tools`" in report.warnings[0]
    assert "1 of the prompts in text" in report.warnings[1]


def test_the_built_in_prompts_offer_a_tool_where_the_templates_take_one(host, tmp_path):
    takes = with_template(host, tmp_path / "takes", "{{ tools | tojson }}" + hosts.TEMPLATE)
    refusal = "{% if tools %}{{ raise_exception('No tools') }}{% endif %}"
    refuses = with_template(host, tmp_path / "refuses", refusal + hosts.TEMPLATE)
    with_tool, without = (
        tokengraft.compare([takes, other], text=[TEXT], models=True).tasks[0].lines
        for other in (takes, refuses)
    )
    assert (with_tool, without) == (18, 17)
    asked = {"texts": [{"messages": [{"role": "user", "content": "a"}], "tools": [{"name": "f"}]}]}
    with pytest.raises(InputError, match=r"prompt 1: .*refuses .*No tools"):
        tokengraft.compare([takes, refuses], text=[TEXT], models=True, prompts=asked)
