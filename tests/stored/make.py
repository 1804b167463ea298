"""Writes small workspaces of this version, which every later version has to open.

    PYTHONPATH=tests python tests/stored/make.py

Once a version is released, its archives never change.
"""

import json
import shutil
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from commands import TINY_MAZE, call, fgrpo, init

SETTINGS = TINY_MAZE | {
    "models.tiny.warm_start.width": 32,
    "models.tiny.warm_start.mlp": 64,
    "models.tiny.warm_start.heads": 1,
    "models.tiny.warm_start.steps": 100,
    "models.tiny.warm_start.lr": 5e-3,
    "runs": {"fgrpo": {"gamma": 1.0}},
    "compare.baseline": "base",
    "drift": {"maze_train": {"prompts": 16, "samples": 32}},
    "runtime.device": "cpu",
    "runtime.checkpoint_seconds": 0,
}
REWARD_FILES = {
    "reward.py": "from helper import rights\n\ndef r(response):\n    return rights(response) > 1\n",
    "helper.py": "def rights(text):\n    return text.count('R')\n",
    "model/README.md": "A small model.\n",
    "sums.csv": "problem,answer\n.,1\n..,2\n",
    "grids.jsonl": "".join(json.dumps({"prompt": "." * n}) + "\n" for n in range(44, 50)),
    "params.yaml": """\
data:
  grids: {file: grids.jsonl, reward: ./reward.py:r, threshold: 0.5}
  sums: {file: sums.csv}
models: {tiny: {source: ./model}}
train: {model: tiny, data: grids, steps: 4, prompts: 4, max_new_tokens: 16, lr: 3e-3}
runs: {grpo: {checkpoint_steps: 2, lora_alpha: 16, warmup_steps: 0}}
seeds: [0]
benchmarks: [grids, sums]
rollout: {n: 8, max_new_tokens: 16}
grading: {timeout: 9}
runtime: {device: cpu, threads: 1, grading_workers: 1}
extra: {steps: {grpo-0-s2: {policy: grpo-0, step: 2}}}
""",
}
EPISODES = {
    "data.lessons.count": 200,
    "data.maze_train.count": 16,
    "data.maze_test.count": 12,
    "data.more": {"task": "maze", "split": "train", "size": 4, "count": 16, "skip": 200},
    "models.tiny.warm_start": {"data": "lessons", "layers": 1, "width": 32, "mlp": 64, "heads": 1}
    | {"steps": 100, "lr": 5e-3},
    "train.data": {"maze_train": 3, "more": 1},
    "train.steps": 3,
    "train.prompts": 8,
    "runs": {"fgrpo": {"gamma": 1.0}},
    "seeds": [0],
    "compare.baseline": "base",
    "runtime.device": "cpu",
}
"""Changes to the preset `maze-turns`: a mixture of episodes and single turns."""
_LEFT_OUT = (".work", ".dvc/tmp", "__pycache__")


def pack(folder, archive):
    with tarfile.open(archive, "w:xz", preset=9) as tar:
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder).as_posix()
            if not name.startswith(_LEFT_OUT):
                assert path.is_dir() or bytes(folder.parent) not in path.read_bytes(), name
                tar.add(path, name, recursive=False, filter=_anonymous)


def _anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def with_reward(folder, model):
    """The user's own model, data and reward, with settings that later keys leave out."""
    fgrpo("init", folder, cwd=folder.parent)
    shutil.copytree(model, folder / "model")
    for name, text in REWARD_FILES.items():
        (folder / name).write_text(text)
    call("dvc", "repro", "eval", "eval_base", "eval_step", cwd=folder)
    pack(folder, Path(__file__).parent / "reward" / f"{version('fgrpo')}.tar.xz")


def compared(folder, place, *stages):
    # Not compare, whose figures are larger than all the rest, and are made from it.
    call("dvc", "repro", "eval", "eval_base", *stages, cwd=folder)
    said = fgrpo("compare", "base", "fgrpo", "--format", "json", cwd=folder).stdout
    (folder / "expected.json").write_text(json.dumps(json.loads(said)["rows"]))
    pack(folder, Path(__file__).parent / place / f"{version('fgrpo')}.tar.xz")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        compared(folder := init(Path(scratch) / "lab", SETTINGS), "", "drift")
        with_reward(Path(scratch) / "reward", folder / "artifacts/weights/base-tiny")
        compared(init(Path(scratch) / "walk", EPISODES, "maze-turns"), "episodes")


if __name__ == "__main__":
    main()
