"""Bits per byte after `embed` and `heal`, and `embed` on a large checkpoint.

Usage: python benchmarks/models.py [--write] [SECTION ...]
"""

import os
import shutil
import sys
from pathlib import Path

from harness import ROOT, TOKENGRAFT, adapt, data, host, measure, plain, publish, run_sections

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HEAL_MINUTES = 3
TRIAL_MINUTES = 1


def run(*arguments: object) -> dict:
    return measure(TOKENGRAFT, *arguments, "--json", "--quiet").report


def quality(scratch: Path) -> None:
    corpus, adapted = data("train/uk/wikipedia.txt.gz"), scratch / "adapted"
    adapt("quickstart", adapted, {"prune.tail": 8000})
    for method in ("mean", "weighted"):
        run("embed", SMOL, adapted, "--method", method, "-o", scratch / method)
    models = {
        "Host": SMOL,
        "`embed --method mean`": scratch / "mean",
        "`embed`": scratch / "weighted",
    }

    def label(how: str, minutes: float, tokens: int) -> str:
        return f"`embed`, then {how} for {minutes} min ({tokens:,} tokens)"

    script = ROOT / "benchmarks" / "distil.py"
    taught = measure(
        sys.executable,
        script,
        SMOL,
        scratch / "weighted",
        corpus,
        TRIAL_MINUTES,
        scratch / "distilled",
    )
    models[label("distilling", TRIAL_MINUTES, int(taught.output))] = scratch / "distilled"
    for minutes in (TRIAL_MINUTES, HEAL_MINUTES):
        output = scratch / f"healed{minutes}"
        report = run("heal", scratch / "weighted", corpus, "--minutes", minutes, "-o", output)
        models[label("`heal`", minutes, report["tokens"])] = output

    texts = [data("eval/ukr.txt"), data("eval/eng.txt")]
    scores = run("compare", *models.values(), "--models", "--text", *texts)["models"]
    rows = [
        [
            name,
            f"**{uk['bits_per_byte']:.3f}**",
            f"{en['bits_per_byte']:.3f}",
            f"{uk['tokens']:,}",
            f"{uk['characters_per_second']:.0f}",
        ]
        for name, uk, en in zip(models, scores[::2], scores[1::2], strict=True)
    ]
    publish(
        "quality",
        ["Model", "Ukrainian", "English", "Ukrainian tokens", "Ukrainian characters a second"],
        rows,
    )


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
    run_sections({f.__name__: f for f in (quality, large)})
