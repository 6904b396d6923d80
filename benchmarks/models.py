"""Models after `embed` and `heal`, and the time and memory that those take on large ones.

Usage: python benchmarks/models.py [--write] [SECTION ...]
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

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

SMOL, SMOL_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-135M"
MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TAGGER = "dslim/bert-base-NER"
BIAS = 1
GENERATE = ROOT / "benchmarks" / "generate.py"


def run(*arguments: object) -> dict:
    return measure(TOKENGRAFT, *arguments, "--json", "--quiet").report


def healed(embedded: Path, corpus: Path, *ways: tuple) -> dict:
    """The models by their labels. A way is the tokens to train on, and then any flags."""
    models = {"`embed`": embedded}
    for number, (tokens, *flags) in enumerate(ways):
        output = embedded.with_name(f"{embedded.name}-healed{number}")
        budget = ["--tokens", tokens, "--minutes", 60]  # so that a slow machine does the same work
        report = run("heal", embedded, corpus, *budget, *flags, "-o", output)
        models[f"`{' '.join(['heal', *flags])}`, {tokens:,} tokens"] = output
        print(output.name, f"{report['minutes']:.1f} minutes", flush=True)
    return models


def scores(models: list, code: str, lines: int, *flags: object) -> list[dict]:
    one_prompt = ["--prompts", "{text: Add 2 and 2.}"]  # chatting is not measured here
    if models[0] != SMOL:  # the base model has no chat template
        one_prompt = []
    text = ["--text", data(f"eval/{code}.txt"), "--lines", lines]
    return run("compare", *models, "--models", *text, *one_prompt, *flags)["models"]


def causal(section: str, models: dict, language: str, code: str, lines: int) -> None:
    names, folders = ["Host", *models], [SMOL, *models.values()]
    own, english = scores(folders, code, lines), scores(folders, "eng", 100)
    rows = [
        [name, f"**{mine['bits_per_byte']:.3f}**", f"{other['bits_per_byte']:.3f}"]
        for name, mine, other in zip(names, own, english, strict=True)
    ]
    publish(section, ["Model", f"{language}, bits per byte", "English, bits per byte"], rows)
    biased = scores(folders, code, 50, "--new-token-bias", BIAS)
    rows = [
        [name, *(f"{s[key]:z.0%}" for s in pair for key in ("new_token_share", "saving_realised"))]
        for name, *pair in list(zip(names, own, biased, strict=True))[1:]
    ]
    header = ["Model", "New tokens", "Saving realised"]
    publish(f"{section}_writing", [*header, "New tokens, with bias", "Saving, with bias"], rows)


def german_model(output: Path, model: str) -> Path:
    guard = {"wordfreq": "en", "min_frequency": 1e-6}
    donor = {"scripts": "Latin", "tokens": 4000, "corpus": [data("train/de")], "guard": [guard]}
    adapt(
        "quickstart", output, {"host": model, "model": model, "prune.tail": 4000, "donors": [donor]}
    )
    return output


def ukrainian_encoder(output: Path) -> Path:
    adapt("qwen3-uk", output, plain(MINILM, 20_000) | {"host": MINILM, "model": MINILM})
    return output


def german(scratch: Path) -> None:
    german_model(scratch / "embedded", SMOL)
    models = healed(scratch / "embedded", data("train/de"), (156_000,), (143_500, "--untie"))
    causal("german", models, "German", "deu", 200)
    _, tied, untied = models.values()
    rows = [
        carried(SMOL_BASE, tied, "Instruct to base"),
        carried(SMOL_BASE, untied, "The same, untied"),
    ]
    publish("carry_to_base", CARRY_HEADER, rows)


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
    models = healed(german_model(scratch / "base", SMOL_BASE), data("train/de"), (78_000,))
    publish("carry", CARRY_HEADER, [carried(SMOL, [*models.values()][1], "Base to Instruct")])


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
    models = healed(scratch / "embedded", data("train/uk"), (200_000,))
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
    *_, folder = healed(scratch / "embedded", data("train/uk/wikipedia.txt.gz"), (5000,)).values()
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
        flags = ["--tokens", 1000, "-o", scratch / f"healed{width}", "--quiet"]
        peak = measure(
            TOKENGRAFT, "heal", embedded, data("train/uk/wikipedia.txt.gz"), *flags
        ).gigabytes
        name = f"{weights:.2f} GB, {width} wide" + (", with experts" if kind == "experts" else "")
        rows.append([name, f"**{peak:.2f} GB**", f"{1.5 * weights + 2:.2f} GB"])
    publish("memory", ["Random bf16 weights", "Peak of `heal`", "1.5 × weights + 2 GB"], rows)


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
    run_sections({f.__name__: f for f in (german, carry, encoder, tagger, gguf, memory, large)})
