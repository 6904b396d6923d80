"""Store one small file of each kind, as a release writes it.

Usage: PYTHONPATH=RELEASE/src:tests python tests/released/store.py tests/released/VERSION
"""

import contextlib
import hashlib
import inspect
import json
import os
import sys
from pathlib import Path

from support import hosts, text

import tokengraft
from tokengraft.progress import Progress

ROOT_MARK = "/ROOT"  # stands for the folder in the files that hold absolute paths
SENTENCE = text.lines(text.CYRILLIC, 1, seed=3)[0]


class StopsHealing(Progress):
    """Interrupts the run once this share of its budget is spent."""

    def __init__(self, share):
        super().__init__()
        self.left = share

    @contextlib.contextmanager
    def show(self, name, total):
        def advance(amount):
            if name == "heal":
                self.left -= amount
                if self.left < 0:
                    raise KeyboardInterrupt

        yield advance


def store():
    from transformers import GPT2Config, GPT2LMHeadModel

    hosts.save(hosts.train_host("bytes", size=400), Path("host"))
    sizes = {"vocab_size": 400, "n_positions": 32, "n_embd": 4, "n_layer": 1, "n_head": 1}
    GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=1, eos_token_id=2)).save_pretrained("host")
    text.write(Path("text.txt"), text.lines(text.CYRILLIC, 40))
    donor = {"scripts": "Cyrillic", "corpus": [{"counts": "counts.parquet"}]}
    prune = {"tail": 20, "spare": ["Greek", "Cyrillic"]}
    facts = {"words": tokengraft.count("text.txt", "counts.parquet").words}
    tokengraft.adapt({"host": "host", "prune": prune, "donors": [donor]}, "adapted")
    tokengraft.embed("host", "adapted", "embedded")
    tokengraft.train("text.txt", "trained", tokens=270)
    tokengraft.export("adapted", "tiktoken", "ranks")
    tokengraft.init("host", "crh-Cyrl", "starter.yaml", corpus=["text.txt"])
    Path("baseline.json").write_text(tokengraft.audit("adapted").to_json())
    tokengraft.adapt(
        {"host": "host", "size": 390, "prune": {"tail": 30}, "tokens": 10, "donors": [donor]},
        "shrunk",
    )
    tokengraft.embed("host", "shrunk", "shrunk-embedded")
    with contextlib.suppress(KeyboardInterrupt):  # in the second stage, so that both files exist
        tokengraft.heal("embedded", "text.txt", "healed", tokens=600, progress=StopsHealing(0.6))
    if "untie" in inspect.signature(tokengraft.heal).parameters:
        flags = {"untie": True, "rows": "script", "progress": StopsHealing(0.6)}
        with contextlib.suppress(KeyboardInterrupt):
            tokengraft.heal("embedded", "text.txt", "untied", tokens=600, **flags)
    facts["ids"] = tokengraft.explain("adapted", SENTENCE).ids
    Path("facts.json").write_text(json.dumps(facts))
    for page in Path().rglob("report.html"):
        page.unlink()  # nothing reads it, and a deleted file is no change
    for path in [*Path().rglob("*.yaml"), *Path().rglob("report.json")]:
        replace_in_output(path, str(Path.cwd()), ROOT_MARK)


def replace_in_output(path, old, new):
    """Replace text in a file, and its hash in the record of its folder."""
    before = path.read_bytes()
    after = before.replace(old.encode(), new.encode())
    path.write_bytes(after)
    record = path.with_name("tokengraft.json")
    if record.exists():
        hashes = (hashlib.sha256(content).hexdigest() for content in (before, after))
        record.write_text(record.read_text().replace(*hashes))


if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    store()
