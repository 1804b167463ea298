"""The built wheel, away from the checkout."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

from commands import ACTIVE, ROOT, TINY_MAZE, edit, fgrpo


def test_the_version_and_completion(tmp_path):
    assert fgrpo("--version", cwd=tmp_path).stdout == f"fgrpo {version('fgrpo')}\n"
    asked = {"_FGRPO_COMPLETE": "complete_bash", "COMP_WORDS": "fgrpo tr", "COMP_CWORD": "1"}
    assert fgrpo(cwd=tmp_path, env=ACTIVE | asked).stdout.split() == ["train"]


@pytest.mark.full
def test_the_wheel_gives_the_table_in_an_environment_that_is_not_active(tmp_path):
    def run(*command, cwd=tmp_path):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(
            command, cwd=cwd, env=env | {"PATH": os.defpath}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"fgrpo/py.typed", f"fgrpo-{version('fgrpo')}.dist-info/licenses/LICENSE"} <= set(names)

    # The new environment borrows the dependencies. A .pth file does not reach other .pth files,
    # so the editable install stays out of sight.
    home = tmp_path / "an env"
    venv.create(home, symlinks=True)
    python = home / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    found = run(python, "-c", "import fgrpo; print(fgrpo.__file__)")
    assert Path(found.strip()).is_relative_to(packages)

    folder = tmp_path / "a lab"
    run(home / "bin/fgrpo", "init", folder)
    edit(folder, TINY_MAZE | {"runs": {"fgrpo": {"gamma": 1}}, "compare.baseline": "base"})
    table = run(python, "-m", "dvc", "repro", cwd=folder).rpartition("stage 'compare'")[2]
    assert all(word in table for word in ("base", "fgrpo", "pass@", "maze_test"))
