"""What `heal` gets out of a minute, beside release 0.3.0, whose loss cost less for a token.

Usage: python benchmarks/healing_yield.py [--write] [SECTION ...]

The two sides run at the same time with one thread each, so that a busy machine slows both alike.
The release needs chardet 7.8 or later, so install that first.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import command_at, data, measure, publish, run_sections
from models import MINILM, SMOL, german_model, run, scores, ukrainian_encoder

RELEASE = "cbbf25d"
MINUTES = 10
HEADER = ["Release 0.3.0", "This checkout"]
os.environ["OMP_NUM_THREADS"] = "1"


def side_by_side(
    embedded: Path, corpus: Path, minutes: float, then: tuple = (), now: tuple = ()
) -> list[dict]:
    """The reports of the release and of this checkout, each with its flags."""

    def heal(commit: str | None, own_flags: tuple[str, ...]) -> dict:
        output = embedded.with_name(f"{embedded.name}-at-{commit}")
        command = [*command_at(commit, embedded.parent), "heal", embedded, corpus, *own_flags]
        settings = ["--minutes", minutes, "--device", "cpu", "-o", output, "--force"]
        return measure(*command, *settings, "--json", "--quiet").report

    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(heal, (RELEASE, None), (then, now)))


def tokens_of(reports: list[dict]) -> list[str]:
    return [f"Tokens in {MINUTES} minutes", *(f"{report['tokens']:,}" for report in reports)]


def german(scratch: Path) -> None:
    reports = side_by_side(german_model(scratch / "german", SMOL), data("train/de"), MINUTES)
    rows = [tokens_of(reports)]
    for name, code, lines in (("German", "deu", 200), ("English", "eng", 100)):
        figures = scores([report["output"] for report in reports], code, lines)
        rows.append([f"{name}, bits per byte", *(f"{x['bits_per_byte']:.3f}" for x in figures)])
    publish("yield_german", ["Without `--layers`", *HEADER], rows)


def encoder(scratch: Path) -> None:
    reports = side_by_side(ukrainian_encoder(scratch / "encoder"), data("train/uk"), MINUTES)
    folders = [report["output"] for report in reports]
    texts = ["--text", data("eval/ukr.txt"), data("eval/eng.txt"), "--lines", 1012]
    ukrainian = run("compare", MINILM, *folders, "--models", *texts)["encoders"][2::2]
    rows = [
        tokens_of(reports),
        ["Cosine to the host's vector", *(f"{each['cosine']:.4f}" for each in ukrainian)],
        ["Translations found", *(f"{each['found']:.1%}" for each in ukrainian)],
    ]
    publish("yield_encoder", ["An encoder", *HEADER], rows)


def speed(scratch: Path) -> None:
    """The time in which the host writes its own text counts too."""
    embedded, rows = german_model(scratch / "german", SMOL), []
    same_loss = ("--loss", "next-token")
    for name, flags in (
        ("Both with `--loss next-token`", (same_loss, same_loss)),
        ("The release's default, and `--layers`", ((), ("--layers",))),
    ):
        reports = side_by_side(embedded, data("train/de"), MINUTES / 4, *flags)
        then, now = (report["tokens"] / report["minutes"] / 60 for report in reports)
        rows.append([name, f"{then:.0f}", f"{now:.0f}", f"**{now / then:.2f}**"])
    publish("yield_speed", ["Tokens a second", *HEADER, "Ratio"], rows)


if __name__ == "__main__":
    run_sections({section.__name__: section for section in (german, encoder, speed)})
