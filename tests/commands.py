"""Running the installed commands as a user does."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import warm
from fgrpo.jobs import params_file

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[1]
ACTIVE = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "COLUMNS": "80"}

TINY_MAZE = {
    "data.maze_train.count": 200,
    "data.maze_test.count": 12,
    "models.tiny.warm_start.steps": 40,
    "models.tiny.warm_start.layers": 1,
    "train.steps": 3,
    "train.prompts": 8,
    "train.mini_batch_prompts": 4,
    "seeds": [0],
    "rollout.n": 64,
    "drift": {},
    "simulate": {},
}


def call(program, *args, cwd, status=0, env=None):
    """With an `env` of its own, each process is a new interpreter and not a fork."""
    program = BIN / program if env else program
    env = env or warm.with_command(ACTIVE)
    done = subprocess.run(
        [program, *map(str, args)], cwd=cwd, env=env, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def fgrpo(*args, cwd, **options):
    return call("fgrpo", *args, cwd=cwd, **options)


def rows(*args, cwd):
    return json.loads(fgrpo(*args, "--format", "json", cwd=cwd).stdout)["rows"]


def repro(cwd):
    """The jobs that `dvc repro` executed."""
    output = call("dvc", "repro", cwd=cwd).stdout
    return {name for name in re.findall(r"Running stage '(.+)'", output) if name[:4] != "plan"}


def run_all(cwd):
    """The jobs that `fgrpo run` set out to do. It is the quick way to a finished workspace."""
    return set(re.findall(r"^  (\S+) \(", fgrpo("run", cwd=cwd).stderr, re.MULTILINE))


def stale(cwd, *args):
    return {row["job"] for row in rows("status", *args, cwd=cwd) if row["state"] != "done"}


def edit(workspace, settings):
    params_file.save(workspace / "params.yaml", settings)


def init(folder, settings, preset="maze"):
    fgrpo("init", folder, "--preset", preset, cwd=folder.parent)
    edit(folder, settings)
    return folder
