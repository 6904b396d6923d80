"""Each command's time in this checkout, beside its time at another commit.

Usage: python benchmarks/against_commit.py COMMIT [COMMAND ...]
"""

import json
import sys
import tempfile
from pathlib import Path

from harness import command_at, data, host, measure, publish, unpacked_corpus

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_BASE = "HuggingFaceTB/SmolLM2-135M"
GEMMA_AUDIT = "audit (Gemma-3)"
# The two sides take turns, so that a slow spell of the machine hits both. Each side's fastest run
# counts, so that numba's compiling does not.
REPEATS = 3


def commands(scratch: Path) -> dict[str, list[object]]:
    """Each finds what the earlier ones wrote. `{}` stands for a folder of each side's own."""
    corpus, qwen, text = unpacked_corpus(scratch / "uk.txt"), host("qwen3"), data("eval/ukr.txt")
    donor = {"scripts": ["Cyrillic"], "tokens": 4000, "corpus": [str(corpus)]}
    recipe = scratch / "recipe.yaml"
    recipe.write_text(json.dumps({"host": SMOL, "prune": {"tail": 4000}, "donors": [donor]}))
    healing = ["heal", "{}/embedded", text, "-o", "{}/healed", "--force"]
    scoring = ["--models", "--text", text, "--lines", 10]
    return {
        "init": ["init", "--host", qwen, "--language", "uk"],
        "plan": ["plan", recipe],
        "adapt": ["adapt", recipe, "-o", "{}/adapted"],
        "count": ["count", corpus, "-o", "{}/counts.parquet"],
        "train": ["train", corpus, "-o", "{}/trained"],
        "audit": ["audit", host("llama3_1")],
        GEMMA_AUDIT: ["audit", host("gemma3")],
        "explain": ["explain", qwen, " мова"],
        "compare": ["compare", qwen, "{}/adapted", "--text", text],
        "repair": ["repair", "{}/adapted"],
        "export": ["export", "{}/adapted", "--format", "tiktoken", "-o", "{}/ranks"],
        "embed": ["embed", SMOL, "{}/adapted", "-o", "{}/embedded"],
        "heal": [*healing, "--tokens", 800],
        "heal (8,000 tokens)": [*healing, "--tokens", 8000],
        "compare --models": ["compare", SMOL_BASE, "{}/embedded", *scoring],
    }


def seconds(command: list[object], folder: Path, arguments: list[object], status: int) -> float:
    folder.mkdir(exist_ok=True)
    filled = [str(argument).replace("{}", str(folder)) for argument in arguments]
    return measure(*command, *filled, "--quiet", status=status).seconds


def main(commit: str, chosen: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch, rows = Path(name), []
        sides = [(command_at(each, scratch), scratch / f"{each}-out") for each in (commit, None)]
        for label, arguments in commands(scratch).items():
            if chosen and label not in chosen:
                continue
            status = 1 if label == GEMMA_AUDIT else 0  # it has four dead tokens
            runs = [[seconds(*side, arguments, status) for side in sides] for _ in range(REPEATS)]
            then, now = map(min, zip(*runs, strict=True))
            rows.append([f"`{label}`", f"{then:.2f} s", f"{now:.2f} s", f"{now / then:.2f}"])
            print(*rows[-1], file=sys.stderr)
        publish("against_commit", ["Command", commit, "This checkout", "Ratio of times"], rows)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2:])
