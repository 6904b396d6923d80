"""What the benchmarks share: the data's place, whole-process measurement, and the results page."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
TOKENGRAFT = Path(sys.executable).with_name("tokengraft")
PAGES = ROOT / "docs" / "results.md", ROOT / "benchmarks" / "README.md"


def from_environment(variable: str) -> Path:
    if not os.environ.get(variable):
        sys.exit(f"Set {variable}; see docs/development.md.")
    return Path(os.environ[variable])


def data(name: str) -> Path:
    return from_environment("TOKENGRAFT_DATA") / name


def host(name: str) -> Path:
    """A folder under TOKENGRAFT_HOSTS, or a hub repository's tokenizer."""
    if "/" not in name:
        return from_environment("TOKENGRAFT_HOSTS") / name
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.model"]))


@dataclass(frozen=True)
class Run:
    seconds: float
    gigabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"

    @property
    def report(self) -> dict:
        return json.loads(self.output)


def command_at(commit: str | None, scratch: Path) -> list[object]:
    """`tokengraft` as it was at a commit, or as it is in this checkout."""
    folder = scratch / commit if commit else ROOT
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        folder.mkdir()
        subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
    program = "from tokengraft.cli import run_and_exit; run_and_exit()"
    return ["env", f"PYTHONPATH={folder / 'src'}", sys.executable, "-c", program]


def ratio(ours: Run, theirs: Run) -> str:
    return f"**{ours.seconds / theirs.seconds:.2f}**"


def measure(*command: object, cache: Path | None = None, status: int = 0) -> Run:
    """Wall time and peak resident memory of a process. Without `cache`, the count cache is cold."""
    with tempfile.TemporaryDirectory() as cold, tempfile.TemporaryFile() as output:
        environment = os.environ | {"TOKENGRAFT_CACHE": str(cache or cold)}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, env=environment)
        _, ending, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(ending)
        if process.returncode != status:
            sys.exit(f"Failed: {' '.join(map(str, command))}")
        output.seek(0)
        return Run(seconds, usage.ru_maxrss * 1024 / 1e9, output.read().decode())


def adapt(recipe: str, output: Path, settings: dict, cache: Path | None = None) -> Run:
    """Run one of the shipped recipes with some keys set."""
    overrides = [f"{key}={json.dumps(value, default=str)}" for key, value in settings.items()]
    command = [TOKENGRAFT, "adapt", ROOT / "configs" / f"{recipe}.yaml", "--json", "--quiet"]
    return measure(*command, "--output", output, "--set", *overrides, cache=cache)


def plain(name: str, tokens: int | None, corpus: object = None) -> dict:
    """Settings that turn `qwen3-uk` into the reference recipe: 18 scripts, the corpus alone."""
    corpus = corpus or data("train/uk")
    return {"host": host(name), "donors.0.tokens": tokens, "donors.0.corpus": [corpus]}


def peer(name: str, tokens: int, corpus: Path, output: Path) -> Run:
    script = (
        "import sys; from bpe_continue import continue_training; from tokenizers import Tokenizer;"
        "host, tokens, corpus, output = sys.argv[1:]; base = Tokenizer.from_file(host);"
        "size = base.get_vocab_size() + int(tokens);"
        "continue_training(base, files=[corpus], vocab_size=size).save(output)"
    )
    source = host(name) / "tokenizer.json"
    return measure(sys.executable, "-c", script, source, tokens, corpus, output)


def unpacked_corpus(path: Path) -> Path:
    """The Ukrainian corpus as one plain file, which is what the peers read."""
    with path.open("wb") as target:
        for packed in sorted(data("train/uk").glob("*.gz")):
            with gzip.open(packed) as source:
                shutil.copyfileobj(source, target)
    return path


def publish(section: str, header: list[str], rows: list[list[object]]) -> None:
    """Print a table and, with --write, put it between its markers, if a page has them."""
    lines = [header, ["---"] * len(header), *rows]
    table = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
    print(table, end="\n\n", flush=True)
    if "--write" in sys.argv:
        marked = re.compile(rf"(<!-- {section} -->\n).*?(<!-- end -->)", re.DOTALL)
        for page in PAGES:
            text = marked.sub(lambda m: f"{m[1]}{table}\n{m[2]}", page.read_text(encoding="utf-8"))
            page.write_text(text, encoding="utf-8")


def run_sections(sections: dict) -> None:
    """Run the sections named on the command line, or all, each in a scratch folder.

    If TOKENGRAFT_SCRATCH names one, it is shared and kept, and models in it are not healed again.
    """
    chosen = [word for word in sys.argv[1:] if word != "--write"] or list(sections)
    if unknown := set(chosen) - set(sections):
        sys.exit(f"No section {unknown.pop()}. There are: {', '.join(sections)}.")
    for name in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            sections[name](Path(os.environ.get("TOKENGRAFT_SCRATCH", scratch)))
