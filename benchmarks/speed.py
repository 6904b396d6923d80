"""Whole-process time and peak memory, beside bpe-continue, gigabpe and gigatoken.

Usage: python benchmarks/speed.py [--write] [SECTION ...]
"""

import sys
from pathlib import Path

from harness import (
    ROOT,
    TOKENGRAFT,
    adapt,
    host,
    measure,
    peer,
    plain,
    publish,
    ratio,
    run_sections,
    unpacked_corpus,
)

GIGABPE = """
import sys, gigabpe
corpus, output = sys.argv[1:]
gigabpe.train_tokenizer([corpus], vocab_size=32000, output=output, pretokenizer="bytelevel")
"""

GIGATOKEN = """
import sys
from gigatoken.gigatoken_rs import pretokenized_counts
pretokenized_counts(open(sys.argv[1], "rb").read())
"""


def generated(corpus: Path, copies: int, output: Path) -> Path:
    """In a process of its own: a child's peak memory would start at this one's."""
    measure(sys.executable, ROOT / "benchmarks" / "generate.py", "text", corpus, copies, output)
    return output


def runs(scratch: Path) -> None:
    corpus = unpacked_corpus(scratch / "uk.txt")
    small = plain("aya_expanse", 100, {"files": corpus, "limit": "1MB"})
    adapt("qwen3-uk", scratch / "out", small)  # so that numba has compiled
    works = [
        ("Gemma-3, 60,000 tokens", "gemma3", 60_000, corpus),
        ("Aya, 32,000 tokens", "aya_expanse", 32_000, corpus),
    ]
    rows, profiles = [], []
    for label, name, tokens, text in works:
        theirs = peer(name, tokens, text, scratch / "peer.json")
        ours = adapt("qwen3-uk", scratch / "out", plain(name, tokens, text))
        rows.append([label, theirs, ours, ratio(ours, theirs)])
        profiles.append(ours.report["seconds"])
    publish("runs", ["Work", "`bpe-continue`", "tokengraft", "Ratio of times"], rows)
    stages = list(dict.fromkeys(stage for profile in profiles for stage in profile))
    seconds = [
        [work[0], *(f"{p.get(stage, 0):.1f}" for stage in stages)]
        for work, p in zip(works, profiles, strict=True)
    ]
    publish("stages", ["Seconds in", *stages], seconds)


def training(scratch: Path) -> None:
    corpus, rows = unpacked_corpus(scratch / "uk.txt"), []
    ours = [TOKENGRAFT, "train", "-o", scratch / "own", "--quiet"]
    measure(*ours, corpus, "--limit", "1MB")  # so that numba has compiled
    texts = {"The corpus": corpus, "Ten times the text": generated(corpus, 10, scratch / "ten.txt")}
    for label, text in texts.items():
        peer_run = measure(sys.executable, "-c", GIGABPE, text, scratch / "peer.json")
        rows.append([label, peer_run, run := measure(*ours, text), ratio(run, peer_run)])
    publish(
        "training",
        ["32,000 tokens from", "`gigabpe`", "`tokengraft train`", "Ratio of times"],
        rows,
    )


def counting_peer(scratch: Path) -> None:
    corpus, copies, rows = unpacked_corpus(scratch / "uk.txt"), scratch / "copies.txt", []
    with copies.open("wb") as file:
        for _ in range(10):
            file.write(corpus.read_bytes())
    ours = [TOKENGRAFT, "count", "-o", scratch / "counts.parquet", "--quiet"]
    measure(*ours, corpus, "--limit", "1MB")  # so that numba has compiled
    texts = {
        "Ten copies of the corpus": copies,
        "The same, with letters changed": generated(corpus, 10, scratch / "ten.txt"),
    }
    for label, text in texts.items():
        peer_run = measure(sys.executable, "-c", GIGATOKEN, text)
        rows.append([label, peer_run, run := measure(*ours, text), ratio(run, peer_run)])
    publish("counting_peer", ["Text", "`gigatoken`", "`tokengraft count`", "Ratio of times"], rows)


def counting(scratch: Path) -> None:
    corpus = unpacked_corpus(scratch / "uk.txt")
    large = generated(corpus, 66, scratch / "large.txt")
    one_line = scratch / "line.txt"
    measure(sys.executable, ROOT / "benchmarks" / "generate.py", "line", corpus, 14, one_line)
    rows = []
    for label, path in (("Generated text", large), ("One line", one_line)):
        run = measure(
            TOKENGRAFT, "count", path, "-o", scratch / "counts.parquet", "--json", "--quiet"
        )
        size = path.stat().st_size
        rate = f"**{size / run.seconds / 1e6:.0f} MB/s**"
        rows.append([f"{label}, {size / 1e9:.1f} GB", f"{run.report['distinct']:,}", run, rate])
    publish("counting", ["Text", "Distinct words", "`tokengraft count`", "Rate"], rows)


def commands(scratch: Path) -> None:
    gemma, page = host("gemma3"), scratch / "audit.html"
    audit = f"import tokengraft; tokengraft.audit({str(gemma)!r}, html={str(page)!r})"
    read = (
        "import sys; from tokengraft.formats.loading import *; load_tokenizer(sys.argv[1]).engine"
    )
    rows = [["`tokengraft --help`", f"{measure(TOKENGRAFT, '--help').seconds:.2f} s"]]
    audited = measure(sys.executable, "-c", audit)
    rows.append([f"Auditing Gemma-3, with a page of {page.stat().st_size / 1e3:.0f} kB", audited])
    for label, source, format_ in (
        ("Gemma-3", gemma, "sentencepiece"),
        ("Gemma-3", gemma, "gguf"),
        ("Aya", host("aya_expanse"), "tiktoken"),
    ):
        export = [TOKENGRAFT, "export", source, "--format", format_, "-o", scratch / format_]
        rows.append(
            [f"Exporting {label} as {format_}, with its check", measure(*export, "--quiet")]
        )
        rows.append(["Reading that back", measure(sys.executable, "-c", read, scratch / format_)])
    publish("commands", ["Work", "Run"], rows)


if __name__ == "__main__":
    run_sections({f.__name__: f for f in (runs, training, counting_peer, counting, commands)})
