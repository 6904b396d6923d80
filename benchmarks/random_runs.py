"""The wide property test, on many more seeds than CI takes.

Usage: python benchmarks/random_runs.py [FIRST_SEED [LAST_SEED]]
"""

import os
import sys
import tempfile
from collections import Counter
from importlib import import_module
from pathlib import Path

from harness import ROOT

sys.path.append(str(ROOT / "tests"))
random_run = import_module("support.random_runs").random_run

first, last = map(int, [*sys.argv[1:], *(0, 1999)[len(sys.argv) - 1 :]])
ends = Counter()
for seed in range(first, last + 1):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TOKENGRAFT_CACHE"] = folder
        try:
            ends[type(random_run(seed, Path(folder))).__name__] += 1
        except Exception as error:
            ends["failed"] += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[-200:]}")
print(dict(ends))
sys.exit(bool(ends["failed"]))
