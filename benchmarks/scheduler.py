"""`fgrpo run` against `dvc repro`, each from a new workspace of one preset.

    python benchmarks/scheduler.py

Both are timed whole. It fails unless they leave the same bytes and the same dvc.lock, and unless
`dvc repro` then finds nothing to do after `fgrpo run`.
"""

import argparse
import hashlib
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from ruamel.yaml import YAML

from fgrpo import layout
from fgrpo.jobs import params_file

BIN = Path(sys.executable).parent
ENV = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "DVC_NO_ANALYTICS": "1"}
SIDES = ("dvc repro", "fgrpo run")


def call(folder: Path, program: str, *arguments: str) -> str:
    command = [str(BIN / program), *arguments]
    done = subprocess.run(command, cwd=folder, env=ENV, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def timed(folder: Path, side: str) -> tuple[float, float]:
    """Seconds on the clock, and of processor time."""
    began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    call(folder, *side.split())
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - began, sum(after[:2]) - sum(before[:2])


def made(folder: Path) -> dict[str, object]:
    files = (file for top in layout.MADE for file in (folder / top).rglob("*") if file.is_file())
    hashes = {str(f.relative_to(folder)): hashlib.sha256(f.read_bytes()).digest() for f in files}
    stages = YAML(typ="safe").load(folder / "dvc.lock")["stages"]
    return hashes | {f"dvc.lock:{name}": entry for name, entry in stages.items()}


def check(theirs: Path, ours: Path) -> None:
    one, other = made(theirs), made(ours)
    if differing := sorted(name for name in one | other if one.get(name) != other.get(name)):
        sys.exit(f"These differ: {', '.join(differing)}")
    if (ran := re.findall(r"Running stage '(.+)'", call(ours, "dvc", "repro"))) != ["plan"]:
        sys.exit(f"`dvc repro` then ran {', '.join(ran)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="maze")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="edits params.yaml")
    parser.add_argument("--rounds", type=int, default=1, help="the sides take turns to go first")
    parser.add_argument("--format", choices=["table", "json"], default="table")
    options = parser.parse_args()
    times: dict[str, list[tuple[float, float]]] = {side: [] for side in SIDES}
    for number in range(options.rounds):
        with tempfile.TemporaryDirectory() as parent:
            folders = {side: Path(parent, side.split()[0]) for side in SIDES}
            for side in SIDES[:: -1 if number % 2 else 1]:
                call(Path(parent), "fgrpo", "init", folders[side].name, "--preset", options.preset)
                edits = params_file.parse_overrides(options.set)
                params_file.save(folders[side] / layout.PARAMS, edits)
                times[side].append(timed(folders[side], side))
            check(*folders.values())
    clock = {side: median(seconds for seconds, _ in times[side]) for side in SIDES}
    rows = [
        {
            "command": side,
            "seconds": round(clock[side], 1),
            "cpu_seconds": round(median(cpu for _, cpu in times[side]), 1),
            "ratio": round(clock[SIDES[0]] / clock[side], 2),
        }
        for side in SIDES
    ]
    if options.format == "json":
        print(json.dumps({"rows": rows, "cores": os.cpu_count()}, indent=2))
        return
    for row in rows:
        print("{command}: {seconds} s, {cpu_seconds} CPU-seconds, {ratio} times".format(**row))
    print(f"On {os.cpu_count()} cores, with the same artifacts and dvc.lock.")


if __name__ == "__main__":
    main()
