"""The CPU time of `fgrpo status`, and of `fgrpo run` with nothing to do, in a large workspace.

    python benchmarks/large_workspace.py DIR

It makes the workspace if DIR is absent: one seed of a small maze runs, and its results are copied
to 499 more, which gives 2,000 finished jobs.
"""

import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

from fgrpo.files import to_json, write_text
from fgrpo.jobs import params_file
from fgrpo.jobs.driver import Driver
from fgrpo.jobs.store.keys import write_inputs, write_key
from fgrpo.jobs.workspace import Workspace, create_workspace

SMALL = {
    "data.maze_train.count": 50,
    "data.maze_test.count": 12,
    "models.tiny.warm_start": {
        "data": "maze_train",
        "steps": 5,
        "layers": 1,
        "heads": 1,
        "width": 32,
    },
    "train.steps": 1,
    "runs": {"grpo": {}},
    "compare": {"baseline": "base"},
    "rollout.n": 16,
    "seeds": [0],
    "drift": {},
    "simulate": {},
}


def make(root: Path) -> None:
    create_workspace(workspace := Workspace(root), "maze")
    params_file.save(root / "params.yaml", SMALL)
    Driver(workspace, {}).run_all()
    params_file.save(root / "params.yaml", {"seeds": list(range(500))})
    plan = (driver := Driver(workspace, {})).plan
    for job in plan.pending():
        first = plan.job(job.stage, job.key.replace(f"-{job.parts.seed}", "-0", 1))
        manifest = json.loads((root / first.manifest).read_bytes())
        for role, path in job.outputs.items() if job is not first else ():
            copy = shutil.copytree if (root / first.outputs[role]).is_dir() else shutil.copy
            copy(root / first.outputs[role], root / path)
        outputs = {path: plan.store.checksum(root / path) for path in job.outputs.values()}
        checksums = {"inputs": plan.store.inputs(job), "outputs": outputs}
        made = {"spec": json.loads(job.text()), "checksums": checksums}
        write_text(root / job.manifest, to_json(manifest | made))
    plan.look_again()
    for job in plan.jobs:
        write_key(job, plan.store)
        if job.indirect:
            write_inputs(job, plan.store)
    driver.cache.load().record(plan.jobs)


def cpu_seconds(root: Path, command: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    fgrpo = [sys.executable, "-m", "fgrpo_cli", command]
    said = subprocess.run(fgrpo, cwd=root, capture_output=True, text=True, check=True).stderr
    if "stale" in said or "Will run" in said:
        sys.exit(said)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


if __name__ == "__main__":
    if not (folder := Path(sys.argv[1]).absolute()).exists():
        make(folder)
    for name in ("status", "run"):
        print(f"fgrpo {name}: {min(cpu_seconds(folder, name) for _ in range(2)):.1f} CPU-seconds")
