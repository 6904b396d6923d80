"""Models after `embed` and `heal`, and the time and memory that those take on large ones.

Usage: python benchmarks/models.py [--write] [SECTION ...]
"""

import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

from chats import own_chats, save_chats
from harness import (
    ROOT,
    TOKENGRAFT,
    adapt,
    data,
    from_environment,
    host,
    measure,
    plain,
    publish,
    run_sections,
)
from llama_server import characters_a_second
from questions import QUESTIONS, right_answers
from tokenizers import Tokenizer

SMOL, SMOL_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-135M"
MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TAGGER = "dslim/bert-base-NER"
GERMAN_TOKENS = 99_000
PHRASES_TOKENS = 199_000
GENERATE = ROOT / "benchmarks" / "generate.py"


def run(*arguments: object) -> dict:
    return measure(TOKENGRAFT, *arguments, "--json", "--quiet").report


def healed(embedded: Path, corpus: Path, tokens: int, *flags: str) -> dict:
    """The model before and after, by their labels."""
    output = embedded.with_name("".join([f"{embedded.name}-{tokens}", *flags]))
    if not output.exists():  # in a folder that TOKENGRAFT_SCRATCH keeps, it may
        report = run("heal", embedded, corpus, "--tokens", tokens, *flags, "-o", output)
        print(output.name, f"{report['minutes']:.1f} minutes", flush=True)
    return {"`embed`": embedded, f"`{' '.join(['heal', *flags])}`, {tokens:,} tokens": output}


def scores(models: list, code: str, lines: int, *flags: object) -> list[dict]:
    one_prompt = ["--prompts", "{text: Add 2 and 2.}"]  # chatting is not measured here
    if models[0] != SMOL:  # the base model has no chat template
        one_prompt = []
    text = ["--text", data(f"eval/{code}.txt"), "--lines", lines]
    return run("compare", *models, "--models", *text, *one_prompt, *flags)["models"]


def right(model: object) -> str:
    answers = right_answers(model)
    return f"{sum(answers) / len(answers):.1%}"


def german_model(output: Path, model: str) -> Path:
    if output.exists():
        return output
    guard = {"wordfreq": "en", "min_frequency": 1e-6}
    donor = {"scripts": "Latin", "tokens": 4000, "corpus": [data("train/de")], "guard": [guard]}
    adapt(
        "quickstart", output, {"host": model, "model": model, "prune.tail": 4000, "donors": [donor]}
    )
    return output


def ukrainian_encoder(output: Path) -> Path:
    if not output.exists():
        adapt("qwen3-uk", output, plain(MINILM, 20_000) | {"host": MINILM, "model": MINILM})
    return output


def control_model(output: Path, german: Path) -> Path:
    """The same pruning and training with no new token: how much of a gain is German learned.

    `heal` would hold it back, since it strays from the host's German replies.
    """
    if output.exists():
        return output
    changes = json.loads((german / "changes.json").read_text())
    gone = [entry["token"] for entry in changes["removed"]]
    settings = {"size": 49_152 - len(gone), "prune": {"remove": gone}, "donors": []}
    shrunk = output.with_name("shrunk-like-german")
    adapt("quickstart", shrunk, {"model": SMOL, **settings})
    flags = ["--tokens", GERMAN_TOKENS, "--layers", "--accept-harm"]
    report = run("heal", shrunk, data("train/de"), *flags, "-o", output)
    print("The control's own text:", report["own_text_before"], report["own_text_after"])
    return output


def in_german(embedded: Path) -> dict:
    return healed(embedded, data("train/de"), GERMAN_TOKENS, "--layers")


def german(scratch: Path) -> None:
    embedded = german_model(scratch / "german", SMOL)
    control = control_model(scratch / "control", embedded)
    models = {"Host": SMOL, **in_german(embedded), "Control: the same, with no new token": control}
    folders = list(models.values())
    own, english = scores(folders, "deu", 200, "--sample"), scores(folders, "eng", 100)
    rows = [
        [
            name,
            f"**{mine['bits_per_byte']:.3f}**",
            f"{other['bits_per_byte']:.3f}",
            f"{mine['sampled']['spelled_out']:.1%}",
            f"{mine['sampled']['speed_up']:.2f}",
            right(folder),
        ]
        for name, folder, mine, other in zip(models, folders, own, english, strict=True)
    ]
    header = ["Model", "German, bits per byte", "English, bits per byte"]
    publish("german", [*header, "Spelled out", "Speed-up", "Right answers"], rows)


def lines_with_a_pruned_token(embedded: Path) -> list[str]:
    gone = {entry["id"] for entry in json.loads((embedded / "changes.json").read_text())["removed"]}
    tokenizer = Tokenizer.from_file(str(host(SMOL) / "tokenizer.json"))
    lines = data("eval/eng.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if gone.intersection(tokenizer.encode(line).ids)]


def pruned(scratch: Path) -> None:
    embedded = german_model(scratch / "german", SMOL)
    models = in_german(embedded)
    lines = lines_with_a_pruned_token(embedded)
    before, worst, after = (bits_per_byte(model, lines) for model in (SMOL, *models.values()))
    row = [len(lines), *(f"{each:.3f}" for each in (before, worst, after))]
    header = ["Lines", "Host", *models, "Gap closed"]
    publish("pruned", header, [[*row, f"**{(worst - after) / (worst - before):.0%}**"]])


def bits_per_byte(name: object, lines: list[str]) -> float:
    """By transformers alone."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    nats = 0.0
    for start in range(0, len(lines), 4):
        framed = ["<|endoftext|>" + line for line in sorted(lines, key=len)[start : start + 4]]
        batch = tokenizer(framed, padding=True, padding_side="right", return_tensors="pt")
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        with torch.no_grad():
            nats += model(**batch, labels=labels).loss.item() * (labels[:, 1:] >= 0).sum().item()
    return nats / math.log(2) / sum(len(line.encode()) for line in lines)


def phrases_model(scratch: Path) -> Path:
    """A language that the host knows well: 600 English phrases, learned from its own chats."""
    corpus, embedded = scratch / "chats.jsonl", scratch / "phrases"
    if not corpus.exists():
        save_chats(own_chats(SMOL, 74_000, seed=0), corpus)
    donor = {"scripts": "Latin", "tokens": 600, "phrases": 1.0, "corpus": [corpus]}
    donor |= {"widen": True, "accept_drift": True}
    if not embedded.exists():
        adapt("quickstart", embedded, {"model": SMOL, "prune.tail": 600, "donors": [donor]})
    *_, folder = healed(embedded, corpus, PHRASES_TOKENS, "--layers").values()
    return folder


def chatting(section: str, model: Path, requests: list[str]) -> None:
    asked = [[{"role": "user", "content": request}] for request in requests]
    prompts = ["--prompts", save_chats(asked, model.parent / "asked.jsonl"), "--lines", len(asked)]
    report = run("compare", SMOL, model, "--models", "--text", "{text: Hello.}", *prompts)
    rows = [
        [
            name,
            f"**{each['speed_up']:.2f}**",
            f"{each['speed_up'] * (1 + each['spelled_out']):.2f}",
            f"{each['first_bits_per_byte']:.3f}",
        ]
        for name, each in zip(("Host", "Healed"), report["models"], strict=True)
    ]
    header = [f"{len(asked)} requests", "`speed_up`", "The tokenizer allows"]
    publish(section, [*header, "`first_bits_per_byte`"], rows)


def phrases(scratch: Path) -> None:
    from huggingface_hub import snapshot_download

    model = phrases_model(scratch)
    requests = [question.text for question in QUESTIONS]
    chatting("phrases", model, requests)
    original = Path(snapshot_download(SMOL, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    speeds = characters_a_second(original, model, requests, scratch)
    rows = [
        [name, right(folder), f"{speed:.0f}"]
        for name, folder, speed in zip(("Host", "Healed"), (SMOL, model), speeds, strict=True)
    ]
    publish("phrases_answers", ["Model", "Right answers", "Characters a second in llama.cpp"], rows)


def phrases_in_prose(scratch: Path) -> None:
    """Most replies to the questions are code or a few words. These requests are the host's own."""
    model = phrases_model(scratch)
    lines = (scratch / "chats.jsonl").read_text().splitlines()
    trained = {json.loads(line)["messages"][0]["content"] for line in lines}
    requests = [chat[0]["content"] for chat in own_chats(SMOL, 5000, seed=1)]
    chatting("phrases_in_prose", model, [each for each in requests if each not in trained])


CARRY_HEADER = [
    "Carried",
    "German: host",
    "`embed`",
    "Carried",
    "Gap closed",
    "English, against `embed`",
    "Time, against `embed`",
    "Memory, against `embed`",
]


def carried(model: str, source: Path, label: str) -> list[str]:
    outputs = [source.with_name(f"{source.name}-{name}") for name in ("plain", "carried")]
    run("embed", model, source, "--no-carry", "-o", outputs[0])  # to have the download done
    without, carrying = (
        measure(TOKENGRAFT, "embed", model, source, *flags, "-o", output, "--quiet")
        for flags, output in zip((["--no-carry"], []), outputs, strict=True)
    )
    german = [score["bits_per_byte"] for score in scores([model, *outputs], "deu", 100)]
    english = [score["bits_per_byte"] for score in scores(outputs, "eng", 100)]
    return [
        label,
        *(f"{figure:.3f}" for figure in german),
        f"**{(german[1] - german[2]) / (german[1] - german[0]):.0%}**",
        f"{english[1] - english[0]:+.3f}",
        f"{carrying.seconds / without.seconds:.2f}",
        f"{carrying.gigabytes / without.gigabytes:.2f}",
    ]


def carry(scratch: Path) -> None:
    *_, (label, folder) = in_german(german_model(scratch / "german", SMOL)).items()
    publish("carry", CARRY_HEADER, [carried(SMOL_BASE, folder, label)])


def tagger(scratch: Path) -> None:
    """The reported agreement, beside that of transformers' own pipeline."""
    from transformers import pipeline

    text, lines, rows = data("eval/eng.txt"), 300, []
    sample = text.read_text(encoding="utf-8").splitlines()[:lines]

    def entities(model: object) -> list:
        tag = pipeline("ner", str(model), aggregation_strategy="simple")
        return [[(e["entity_group"], e["start"], e["end"]) for e in tag(x.strip())] for x in sample]

    settings = {"host": TAGGER, "model": TAGGER, "size": 20_000, "prune": {"least_harm": True}}
    adapt("xlmr-shrink", scratch / "shrunk", settings)
    models = {"Shrunk to 20,000 ids": scratch / "shrunk", "The host itself": TAGGER}
    report = run("compare", TAGGER, *models.values(), "--models", "--text", text, "--lines", lines)
    expected = entities(TAGGER)
    figures = zip(models.items(), report["tasks"], report["encoders"][1:], strict=True)
    for (name, model), task, vectors in figures:
        theirs = sum(a == b for a, b in zip(expected, entities(model), strict=True)) / lines
        groups = {g["name"]: f"{g['value']:.1%} of {g['lines']}" for g in task["groups"]}
        split = (groups.get(kind, "") for kind in ("kept their ids", "used a pruned token"))
        rows.append(
            [name, vectors["cosine"], f"**{task['agreement']:.1%}**", f"{theirs:.1%}", *split]
        )
    header = ["Model", "Cosine", "Same entities", "By the pipeline"]
    publish("tagger", [*header, "Lines that kept their ids", "Lines with a pruned token"], rows)


def encoder(scratch: Path) -> None:
    ukrainian_encoder(scratch / "embedded")
    models = healed(scratch / "embedded", data("train/uk"), 200_000)
    models["Shrunk to 80,000 ids, with no new token"] = scratch / "shrunk"
    adapt("xlmr-shrink", scratch / "shrunk", {"host": MINILM, "model": MINILM})
    texts = [data("eval/ukr.txt"), data("eval/eng.txt")]
    report = run("compare", MINILM, *models.values(), "--models", "--lines", 1012, "--text", *texts)
    rows = [
        [name, f"**{own['cosine']:.4f}**", f"{english['cosine']:.4f}", f"{own['found']:.1%}"]
        for name, own, english in zip(
            ["Host", *models], report["encoders"][::2], report["encoders"][1::2], strict=True
        )
    ]
    publish("encoder", ["Model", "Ukrainian", "English", "Translations found"], rows)


def gguf(scratch: Path) -> None:
    """Greedy text in llama.cpp against that in transformers, for a healed model."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    adapt("quickstart", scratch / "embedded", {"model": SMOL})
    *_, folder = healed(scratch / "embedded", data("train/uk/wikipedia.txt.gz"), 5000).values()
    converter = from_environment("TOKENGRAFT_LLAMA_CPP") / "convert_hf_to_gguf.py"
    run(
        "export", folder, "--format", "gguf", "--converter", converter, "-o", scratch / "model.gguf"
    )
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer, same, margins = AutoTokenizer.from_pretrained(folder), 0, []
    texts = [data(f"eval/{code}.txt").read_text(encoding="utf-8") for code in ("ukr", "eng")]
    prompts = [" ".join(line.split()[:6]) for text in texts for line in text.splitlines()[:5]]
    for prompt in prompts:
        flags = ["-p", prompt, "-n", "16", "--temp", "0", "-no-cnv", "--no-display-prompt"]
        command = ["llama-completion", "-m", scratch / "model.gguf", *flags]
        done = subprocess.run(command, capture_output=True, check=True, stdin=subprocess.DEVNULL)
        theirs, given = done.stdout.decode(errors="replace"), tokenizer(prompt, return_tensors="pt")
        options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
        ours = model.generate(**given, max_new_tokens=16, **options)
        written = ours.sequences[0, given.input_ids.shape[1] :]
        for step, logits in enumerate(ours.logits):
            so_far = tokenizer.decode(written[: step + 1], skip_special_tokens=True)
            if not theirs.startswith(so_far.rstrip("\ufffd")):
                best, second = logits[0].topk(2).values.tolist()
                margins.append(f"{best - second:.3f}")
                break
        else:
            same += 1
    header = ["Prompts", "The same 16 tokens", "Lead of the best logit where the others part"]
    publish("gguf", header, [[len(prompts), same, ", ".join(margins)]])


def memory(scratch: Path) -> None:
    rows, adapted = [], scratch / "adapted"
    adapt("qwen3-uk", adapted, plain("gemma3", 60_000))
    for kind, width, layers in (("model", 640, 18), ("model", 2048, 8), ("experts", 1024, 8)):
        model, embedded = scratch / f"model{width}", scratch / f"embedded{width}"
        measure(sys.executable, GENERATE, kind, host("gemma3"), width, layers, model)
        run("embed", model, adapted, "-o", embedded)
        weights = sum(file.stat().st_size for file in model.glob("*.safetensors")) / 1e9
        name = f"{weights:.2f} GB, {width} wide" + (", with experts" if kind == "experts" else "")
        flags = ["--tokens", 300, "--layers", "-o", scratch / f"healed{width}", "--quiet"]
        peak = measure(TOKENGRAFT, "heal", embedded, data("train/uk/wikipedia.txt.gz"), *flags)
        rows.append([name, f"**{peak.gigabytes:.2f} GB**", f"{1.5 * weights + 3:.2f} GB"])
    header = ["Random bf16 weights", "Peak of `heal --layers`", "1.5 × weights + 3 GB"]
    publish("memory", header, rows)


def large(scratch: Path) -> None:
    model, adapted = scratch / "model", scratch / "adapted"
    adapt("qwen3-uk", adapted, plain("gemma3", 60_000))
    measure(sys.executable, GENERATE, "checkpoint", host("gemma3"), model)
    os.sync()
    copied = measure("cp", "-r", "--reflink=never", model, scratch / "copy")
    shutil.rmtree(scratch / "copy")
    os.sync()
    embedded = measure(TOKENGRAFT, "embed", model, adapted, "-o", scratch / "embedded", "--quiet")
    row = [
        "8 GB, untied, 60,000 new rows",
        f"{copied.seconds:.1f} s",
        embedded,
        f"**{embedded.seconds / copied.seconds:.2f}**",
    ]
    publish("large", ["Checkpoint", "`cp`", "`tokengraft embed`", "Ratio of times"], [row])


if __name__ == "__main__":
    sections = (german, pruned, phrases, phrases_in_prose, carry)
    sections += (encoder, tagger, gguf, memory, large)
    run_sections({section.__name__: section for section in sections})
