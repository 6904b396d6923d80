import json
import os
import shutil
import subprocess
import sys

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
