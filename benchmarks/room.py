"""What each way of making room gains in Ukrainian and costs other text, by the independent judge.

Usage: python benchmarks/room.py [--write] [SECTION ...]
"""

import statistics
import sys
import sysconfig
from pathlib import Path

from compression import judge
from harness import adapt, data, host, plain, publish, ratio, run_sections
from tokenizers import Tokenizer

CYRILLIC = {"bel", "bul", "kaz", "rus", "srp_Cyrl", "ukr"}
LISTED = {
    **{"ara": "Arabic", "ben": "Bengali", "bul": "Bulgarian", "ces": "Czech", "deu": "German"},
    **{"cmn_Hans": "Chinese", "ell": "Greek", "eng": "English", "fra": "French", "heb": "Hebrew"},
    **{"hin": "Hindi", "jpn": "Japanese", "kor": "Korean", "pol": "Polish", "rus": "Russian"},
    **{"spa": "Spanish", "tam": "Tamil", "tur": "Turkish", "ukr": "Ukrainian", "vie": "Vietnamese"},
}
LEAST_HARM = {"least_harm": True}


def changes(base: Path, result: Path, *languages: str) -> dict:
    verdict = judge(base, result, *languages)
    if verdict["unreachable_introduced"] or verdict["new_tokens_split"]:
        sys.exit(f"{result} has dead tokens: {verdict}")
    return {Path(name).stem: figures for name, figures in verdict["texts"].items()}


def python_cost(base: Path, result: Path) -> float:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    code = [file.read_text(encoding="utf-8") for file in files]
    engines = (Tokenizer.from_file(str(folder / "tokenizer.json")) for folder in (base, result))
    before, after = (sum(map(len, engine.encode_batch_fast(code))) for engine in engines)
    return 100 * (after / before - 1)


def ways(scratch: Path) -> None:
    kept = LEAST_HARM | {"keep_languages": ["en"], "reserved": True}
    runs = [
        ("Gemma-3, quotas", "gemma3", 60_000, None),
        ("Gemma-3, least harm", "gemma3", 60_000, LEAST_HARM),
        ("The same, English kept and placeholders spent", "gemma3", 60_000, kept),
        ("Qwen3, least harm", "qwen3", 32_000, LEAST_HARM),
        ("Llama 3.1, least harm", "llama3_1", 32_000, LEAST_HARM),
    ]
    languages, rows, out = [path.stem for path in data("eval").glob("*.txt")], [], scratch / "out"
    for label, name, tokens, prune in runs:
        settings = plain(name, tokens) | ({"prune": prune} if prune else {})
        report = adapt("qwen3-uk", out, settings, scratch / "cache").report
        texts = changes(host(name), out, *languages)
        costs = {k: v["change_percent"] for k, v in texts.items() if k not in CYRILLIC}
        worst = max(costs, key=costs.get)
        estimates = {cost["name"]: cost["change_percent"] for cost in report["costs"]}
        # The Cyrillic languages gain from the graft, which hides what they pay.
        close = [
            abs(estimates[full] - costs[code]) <= max(1, costs[code] / 3)
            for code, full in LISTED.items()
            if code in costs and estimates
        ]
        percents = statistics.mean(costs.values()), costs["eng"], python_cost(host(name), out)
        rows.append(
            [
                label,
                f"{tokens:,}",
                f"{texts['ukr']['host_fertility']:.3f} → **{texts['ukr']['fertility']:.3f}**",
                *(f"{percent:+.2f}%" for percent in percents),
                f"{costs[worst]:+.1f}% ({worst})",
                f"{sum(close)} of {len(close)}" if close else "",
            ]
        )
    header = ["Recipe", "New tokens", "Ukrainian", "Mean cost", "English", "Python", "Worst"]
    publish("ways", [*header, "Estimate close"], rows)


def shrinking(scratch: Path) -> None:
    rows = []
    for label, name, size in (
        ("XLM-R", "FacebookAI/xlm-roberta-base", 80_000),
        ("Qwen3", "qwen3", 100_000),
    ):
        run = adapt("xlmr-shrink", scratch / "out", {"host": host(name), "size": size})
        texts = changes(host(name), scratch / "out", "eng", "ukr")
        costs = [f"{text['change_percent']:+.2f}%" for text in texts.values()]
        rows.append([label, f"{run.report['host_size']:,} → {run.report['size']:,}", *costs])
    publish("shrinking", ["Host", "Ids", "English", "Ukrainian"], rows)


def price(scratch: Path) -> None:
    out, cache, quota = scratch / "out", scratch / "cache", plain("gemma3", 60_000)
    least = quota | {"prune": LEAST_HARM}
    adapt("qwen3-uk", out, least | {"host": host("qwen3"), "donors.0.tokens": 99}, cache)  # counts
    quotas, cold, warm = (adapt("qwen3-uk", out, each, cache) for each in (quota, least, least))
    rows = [["Quotas", quotas, ""], ["Least harm", cold, ratio(cold, quotas)]]
    rows.append(["Least harm, the estimate cached", warm, ratio(warm, quotas)])
    publish("price", ["Gemma-3, 60,000 tokens", "Run", "Ratio of times"], rows)


if __name__ == "__main__":
    run_sections({f.__name__: f for f in (ways, shrinking, price)})
