"""What `widen` and `allow` gain, by the independent judge.

Usage: python benchmarks/widening.py [--write] [SECTION ...]
"""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

from harness import TOKENGRAFT, adapt, data, from_environment, host, measure, publish, run_sections
from tokenizers import Tokenizer

UNTOUCHED = [data(f"eval/{language}.txt") for language in ("eng", "deu", "ell")]
CUT = dict.fromkeys(("Han", "Hangul", "Arabic", "Hiragana", "Katakana", "Thai"), 0.1)


def judged(scratch: Path, name: str, donor: dict, text: Path, **keys: object) -> dict:
    """The figures on `text`, once no token is found dead and no other line changed."""
    out, judge = scratch / "out", from_environment("TOKENGRAFT_JUDGE")
    settings = {"host": host(name), "prune": {"keep": CUT}, "donors": [donor], **keys}
    adapt("qwen3-uk", out, settings, scratch / "cache")
    verdict = measure(sys.executable, judge, host(name), out, text, *UNTOUCHED).report
    own, *others = verdict["texts"].values()
    changed = [other["lines_with_other_ids"] for other in others]
    if verdict["unreachable_introduced"] or verdict["new_tokens_split"] or any(changed):
        sys.exit(f"{name} with {donor} breaks a promise: {verdict}")
    return own


def grown(name: str, tokens: int) -> dict:
    size = Tokenizer.from_file(str(host(name) / "tokenizer.json")).get_vocab_size()
    return {"size": size + tokens, "prune": {}}


def halves(code: str, scratch: Path) -> tuple[Path, Path]:
    lines = data(f"eval/{code}.txt").read_text(encoding="utf-8").splitlines(keepends=True)
    first, second = scratch / f"{code}1.txt", scratch / f"{code}2.txt"
    first.write_text("".join(lines[: len(lines) // 2]), encoding="utf-8")
    second.write_text("".join(lines[len(lines) // 2 :]), encoding="utf-8")
    return first, second


def widening(scratch: Path) -> None:
    rows = []

    def add(label: str, name: str, donor: dict, text: Path, wide: dict, **keys: object) -> None:
        narrow, widened = (
            judged(scratch, name, donor | extra, text, **keys)
            for extra in ({}, {"widen": True, **wide})
        )
        figures = narrow["host_fertility"], narrow["fertility"], widened["fertility"]
        rows.append(
            [label, f"{donor['tokens']:,}", *"{:.3f} {:.3f} **{:.3f}**".format(*figures).split()]
        )

    for label, name, script, listed, code in (
        ("Llama 3.1, Hindi", "llama3_1", "Devanagari", "hi", "hin"),
        ("Qwen3, Bengali", "qwen3", "Bengali", "bn", "ben"),
        ("Qwen3, Tamil", "qwen3", "Tamil", "ta", "tam"),
    ):
        donor = {"scripts": script, "tokens": 8000, "corpus": [{"wordfreq": listed}]}
        add(label, name, donor, data(f"eval/{code}.txt"), {})
    for label, script, code in (("Thai", "Thai", "tha"), ("Burmese", "Myanmar", "mya")):
        first, second = halves(code, scratch)
        donor = {"scripts": script, "tokens": 1500, "corpus": [first]}
        add(f"Llama 3.1 grown, {label}", "llama3_1", donor, second, {}, **grown("llama3_1", 1500))
    donor = {"scripts": "Cyrillic", "tokens": 60_000, "corpus": [data("train/uk")]}
    label, text = "Qwen3 grown, Ukrainian; widened with `phrases: 0.3`", data("eval/ukr.txt")
    add(label, "qwen3", donor, text, {"phrases": 0.3}, **grown("qwen3", 60_000))
    publish("widening", ["Recipe", "New tokens", "Host", "Grafted", "Widened"], rows)


def runtimes(scratch: Path) -> None:
    """With `runtimes: [llama.cpp]`. Ids are compared on whole files, in llama-tokenize itself."""
    out, gguf, rows = scratch / "out", scratch / "out.gguf", []
    thai = {"scripts": "Thai", "corpus": [data("train/th")]}
    for label, name, donor, code in (
        ("Qwen3, Bengali", "qwen3", {"scripts": "Bengali", "corpus": [{"wordfreq": "bn"}]}, "ben"),
        ("Qwen3, Thai", "qwen3", thai, "tha"),
        (
            "Llama 3.1, Hindi",
            "llama3_1",
            {"scripts": "Deva", "corpus": [{"wordfreq": "hi"}]},
            "hin",
        ),
    ):
        text, kept = (
            data(f"eval/{code}.txt"),
            {k: v for k, v in CUT.items() if k != donor["scripts"]},
        )
        settings = {"host": host(name), "prune": {"keep": kept}, "runtimes": ["llama.cpp"]}
        settings |= {
            "donors": [donor | {"tokens": 8000, "widen": True}],
            "evaluate": [text, *UNTOUCHED],
        }
        report = adapt("qwen3-uk", out, settings, scratch / "cache").report
        measure(TOKENGRAFT, "export", out, "--format", "gguf", "-o", gguf, "--quiet")
        own, *others = report["texts"]
        rows.append(
            [
                label,
                f"`{report['named_pattern']}`",
                f"{own['per_word_before']:.3f} → **{own['per_word_after']:.3f}**",
                f"{own['change_percent']:.1f}%",
                sum(other["lines_changed"] for other in others),
                ", ".join(f.stem for f in (text, *UNTOUCHED) if same_in_llama_cpp(out, gguf, f)),
            ]
        )
    header = ["Recipe", "Pattern", "Tokens per word", "Change", "Other lines changed"]
    publish("runtimes", [*header, "Files with the same ids in llama.cpp"], rows)


def same_in_llama_cpp(folder: Path, gguf: Path, file: Path) -> bool:
    engine = Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = file.read_text(encoding="utf-8")
    text = engine.normalizer.normalize_str(text) if engine.normalizer else text
    flags = ["--ids", "--stdin", "--no-bos", "--no-escape", "--log-disable"]
    theirs = subprocess.check_output(["llama-tokenize", "-m", gguf, *flags], input=text.encode())
    return json.loads(theirs) == engine.encode(text, add_special_tokens=False).ids


def domain(scratch: Path) -> None:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    held_out = [file.read_text(encoding="utf-8") for file in files[1::2]]
    out, base, rows = scratch / "out", host("gemma3"), []

    def tokens(folder: Path) -> int:
        engine = Tokenizer.from_file(str(folder / "tokenizer.json"))
        return sum(map(len, engine.encode_batch_fast(held_out)))

    allow, guard = {"allow": ["digits", "_"]}, {"guard": [{"wordfreq": "en"}]}
    for label, keys in (
        ("Letters only", {}),
        ("`allow: [digits, _]`", allow),
        ("Letters only, English guarded", guard),
        ("`allow: [digits, _]`, English guarded", allow | guard),
    ):
        donor = {"scripts": "Latin", "tokens": 4000, "corpus": [{"files": files[::2]}], **keys}
        settings = {"host": base, "prune": {"reserved": True}, "donors": [donor]}
        adapt("qwen3-uk", out, settings, scratch / "cache")
        judge = from_environment("TOKENGRAFT_JUDGE")
        english = measure(sys.executable, judge, base, out, UNTOUCHED[0]).report["texts"]["eng.txt"]
        changed = english["lines_with_other_ids"] / english["lines"]
        rows.append([label, f"**{tokens(out) / tokens(base) - 1:+.2%}**", f"{changed:.1%}"])
    publish("domain", ["Recipe", "Tokens of the other half", "English lines changed"], rows)


if __name__ == "__main__":
    run_sections({f.__name__: f for f in (widening, runtimes, domain)})
