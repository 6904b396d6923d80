import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain

from support import outside


def test_a_wheel_does_the_job_outside_the_checkout(recipe, tmp_path):
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target",
        "wheel",
        "--directory",
        tmp_path,
    ]
    subprocess.run(build, cwd=outside.ROOT, capture_output=True, check=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    (tmp_path / "r.yaml").write_text(json.dumps(recipe()))
    script = "import tokengraft as t; print(t.__file__, t.adapt('r.yaml').replaced)"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.split() == [str(tmp_path / "site" / "tokengraft" / "__init__.py"), "100"]


def test_every_import_is_declared_and_public():
    project = tomllib.loads((outside.ROOT / "pyproject.toml").read_text())["project"]
    extras = (project["optional-dependencies"][name] for name in ("torch", "dask", "tiktoken"))
    declared = {re.match(r"[\w-]+", line)[0] for line in chain(project["dependencies"], *extras)}
    imported = set()
    for path in (outside.ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {prefix + alias.name for alias in node.names}
    foreign = {name for name in imported if not name.startswith("tokengraft")}
    assert not [name for name in foreign if "._" in name]
    owners = packages_distributions()
    for top in {name.partition(".")[0] for name in foreign} - sys.stdlib_module_names:
        assert declared & {o.lower().replace("_", "-") for o in owners.get(top, [top])}, top
