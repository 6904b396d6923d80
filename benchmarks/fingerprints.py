"""What each recipe of compression.py makes, as hashes. Compare two checkouts with `diff`.

Usage: [PYTHONPATH=OTHER/src] python benchmarks/fingerprints.py
"""

import hashlib
import tempfile
from pathlib import Path

from compression import RUNS
from harness import adapt

with tempfile.TemporaryDirectory() as name:
    output, cache = Path(name, "out"), Path(name, "cache")
    for label, recipe, settings, *_ in (run for listed in RUNS.values() for run in listed()):
        fingerprint = adapt(recipe, output, settings, cache).report["fingerprint"]
        file_hash = hashlib.sha256((output / "tokenizer.json").read_bytes()).hexdigest()
        print(f"{fingerprint[:16]} {file_hash[:16]} {label}", flush=True)
