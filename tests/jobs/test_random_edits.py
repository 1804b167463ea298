"""After any edits, a workspace has the results of a fresh one with the same files."""

import random
import shutil
from contextlib import suppress
from itertools import pairwise

import pytest

from commands import edit
from fgrpo.files import files_under
from job_runs import At, bring_up_to_date, interrupt
from stored import WITH_REWARD, unpack

SETTINGS = {
    "train.steps": [2, 3, 5, 6],
    "train.lr": [3e-3, 1e-3],
    "train.gamma": [0.0, 1.0],
    "train.eval_steps": [2, 25],
    "runs.grpo.checkpoint_steps": [1, 2],
    "runs.grpo.lora_alpha": [8, 16],
    "runs.twin": [{"warmup_steps": 0}, {"warmup_steps": 0, "steps": 4}],
    "rollout.n": [4, 8, 12],
    "rollout.temperature": [1.0, 0.7],
    "grading.timeout": [9, 20],
    "data.grids.reward": ["reward.py:r", "./reward.py:r"],
    "data.grids.threshold": [0.5, 0.9],
    "data.grids.limit": [5, 6],
}
FILES = {
    "helper.py": [f"def rights(text):\n    return text.count('R') - {n}\n" for n in (1, 2, 3)],
    "model/README.md": ["One.", "Two."],
    "model/chat_template.jinja": [f"{{{{ messages[0].content }}}}{end}<go>" for end in ("", ".")],
}
RESULTS = ("weights/*-0*/*.safetensors", "steps/*", "evals/*/counts.csv", "checkpoints/*/*/*")


def results(folder):
    paths = (path for pattern in RESULTS for path in folder.glob(f"artifacts/{pattern}"))
    return {
        path.relative_to(folder): path.read_bytes() for path in paths if "sums" not in str(path)
    }


def fresh_copy(folder, target):
    shutil.copytree(folder, target, ignore=shutil.ignore_patterns("artifacts", "prepared", ".*"))
    assert not [file for file in files_under(target) if file.suffix == ".parquet"]
    bring_up_to_date(target)
    return target


@pytest.mark.full
@pytest.mark.parametrize("seed", [0])
def test_random_edits_give_the_results_of_a_fresh_workspace(tmp_path, seed):
    rng, folder = random.Random(seed), unpack(tmp_path / "lab", WITH_REWARD)
    edit(folder, {"benchmarks": ["grids"], "data": {"grids": {"file": "grids.jsonl"}}})
    edit(folder, {"data.grids.reward": "./reward.py:r", "data.grids.threshold": 0.5})
    bring_up_to_date(folder)
    places, seen = rng.sample([*SETTINGS, *FILES], 16), [results(folder)]
    for turn in range(8):
        for place in (*places[2 * turn :][:2], rng.choice(["train.steps", "rollout.n"])):
            if place in FILES:
                (folder / place).write_text(rng.choice(FILES[place]))
            else:
                edit(folder, {place: rng.choice(SETTINGS[place])})
        if turn % 2 == 0:
            with suppress(KeyboardInterrupt):
                bring_up_to_date(folder, At(rng.choice([2, 3, None]), interrupt))
        else:
            bring_up_to_date(folder)
            seen.append(results(folder))
            assert seen[-1] == results(fresh_copy(folder, tmp_path / f"fresh{turn}"))
            assert bring_up_to_date(folder) == {}
    assert all(one != other for one, other in pairwise(seen))
