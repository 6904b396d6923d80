"""Models after `embed` and `heal`, and the time and memory that those take on large ones.

Usage: python benchmarks/models.py [--write] [SECTION ...]
"""

import os
import shutil
import sys
from pathlib import Path

from harness import ROOT, TOKENGRAFT, adapt, data, host, measure, plain, publish, run_sections

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BIAS = 1


def run(*arguments: object) -> dict:
    return measure(TOKENGRAFT, *arguments, "--json", "--quiet").report


def healed(embedded: Path, corpus: Path, *ways: tuple) -> dict:
    """The models by their labels. A way is the minutes, and then any flags."""
    models = {"`embed`": embedded}
    for number, (minutes, *flags) in enumerate(ways):
        output = embedded.with_name(f"healed{number}")
        report = run("heal", embedded, corpus, "--minutes", minutes, *flags, "-o", output)
        command = " ".join(["heal", *flags])
        models[f"`{command}`, {minutes} min ({report['tokens']:,} tokens)"] = output
    return models


def causal(section: str, models: dict, language: str, code: str, lines: int) -> None:
    own, compare = data(f"eval/{code}.txt"), ["compare", SMOL, *models.values(), "--models"]
    scores = run(*compare, "--lines", lines, "--text", own)["models"]
    in_english = run(*compare, "--lines", 100, "--text", data("eval/eng.txt"))["models"]
    biased = run(*compare, "--lines", 50, "--text", own, "--new-token-bias", BIAS)["models"]

    def written(score: dict) -> str:
        shares = [score[key] for key in ("new_token_share", "saving_realised")]
        figures = [f"{score['characters_per_second']:.0f}", f"{score['tokens_per_character']:.3f}"]
        return " / ".join(figures + [f"{share:z.0%}" for share in shares if shares[1] is not None])

    rows = [
        [
            name,
            f"**{mine['bits_per_byte']:.3f}**",
            f"{english['bits_per_byte']:.3f}",
            written(mine),
            written(pushed),
        ]
        for name, mine, english, pushed in zip(
            ["Host", *models], scores, in_english, biased, strict=True
        )
    ]
    publish(section, ["Model", language, "English", "Greedy", f"With a bias of {BIAS}"], rows)


def quickstart(scratch: Path) -> None:
    adapt("quickstart", scratch / "embedded", {"model": SMOL})
    ways = (3,), (3, "--rows", "script")
    models = healed(scratch / "embedded", data("train/uk/wikipedia.txt.gz"), *ways)
    causal("quickstart", models, "Ukrainian", "ukr", 100)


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
    ways = (10,), (10, "--untie"), (3, "--untie", "--rows", "script")
    causal("german", healed(scratch / "embedded", data("train/de"), *ways), "German", "deu", 200)


def encoder(scratch: Path) -> None:
    ukrainian_encoder(scratch / "embedded")
    models = healed(scratch / "embedded", data("train/uk"), (5,))
    models["Shrunk to 80,000 ids, with no new token"] = scratch / "shrunk"
    adapt("xlmr-shrink", scratch / "shrunk", {"host": MINILM, "model": MINILM})
    texts = [data("eval/ukr.txt"), data("eval/eng.txt")]
    scores = run("compare", MINILM, *models.values(), "--models", "--lines", 1012, "--text", *texts)
    rows = [
        [name, f"**{own['cosine']:.4f}**", f"{english['cosine']:.4f}", f"{own['found']:.1%}"]
        for name, own, english in zip(
            ["Host", *models], scores["encoders"][::2], scores["encoders"][1::2], strict=True
        )
    ]
    publish("encoder", ["Model", "Ukrainian", "English", "Translations found"], rows)


def memory(scratch: Path) -> None:
    rows, adapted = [], scratch / "adapted"
    adapt("qwen3-uk", adapted, plain("gemma3", 60_000))
    for width, layers in ((640, 18), (2048, 8)):
        model, embedded = scratch / f"model{width}", scratch / f"embedded{width}"
        script = ROOT / "benchmarks" / "generate.py"
        measure(sys.executable, script, "model", host("gemma3"), width, layers, model)
        run("embed", model, adapted, "-o", embedded)
        weights = sum(file.stat().st_size for file in model.glob("*.safetensors")) / 1e9
        flags = ["--tokens", 1000, "-o", scratch / "healed", "--quiet"]
        peak = measure(
            TOKENGRAFT, "heal", embedded, data("train/uk/wikipedia.txt.gz"), *flags
        ).gigabytes
        rows.append(
            [f"{weights:.2f} GB, {width} wide", f"**{peak:.2f} GB**", f"{1.5 * weights + 2:.2f} GB"]
        )
    publish("memory", ["Random bf16 weights", "Peak of `heal`", "1.5 × weights + 2 GB"], rows)


def large(scratch: Path) -> None:
    model, adapted = scratch / "model", scratch / "adapted"
    adapt("qwen3-uk", adapted, plain("gemma3", 60_000))
    measure(
        sys.executable, ROOT / "benchmarks" / "generate.py", "checkpoint", host("gemma3"), model
    )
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
    run_sections({f.__name__: f for f in (quickstart, german, encoder, memory, large)})
