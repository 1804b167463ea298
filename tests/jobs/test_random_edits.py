"""After any edits, a workspace has the results of a fresh one with the same files."""

import random
import shutil
from contextlib import suppress
from itertools import pairwise

import pytest

from commands import edit
from fgrpo.files import files_under, write_text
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
    "data.grids.shaping": [{"s": {"reward": f"{place}/shape.py:s"}} for place in "ab"],
}
HELPER = """\
from pathlib import Path
def rights(text):
    return text.count('R') - {} - int(Path(__file__).with_name('rules.json').read_text())
"""
SHAPE = "import utils\ndef s(response):\n    return response.count(utils.SIGN) / 16\n"
FILES = {
    "helper.py": [HELPER.format(n) for n in (0, 1, 2)],
    "rules.json": ["0", "1", "2"],
    "a/utils.py": ["SIGN = 'R'", "SIGN = 'RR'"],
    "b/utils.py": ["SIGN = 'D'", "SIGN = 'DD'"],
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
    for name in ("helper.py", "rules.json", "a/utils.py", "b/utils.py"):
        write_text(folder / name, FILES[name][0])
    for place in "ab":
        write_text(folder / place / "shape.py", SHAPE)
    edit(folder, {"data.grids.shaping": SETTINGS["data.grids.shaping"][0]})
    bring_up_to_date(folder)
    places, seen = rng.sample([*SETTINGS, *FILES], len(SETTINGS) + len(FILES)), [results(folder)]
    for turn in range(8):
        for place in (*places[turn::8], rng.choice(["train.steps", "rollout.n", "rules.json"])):
            if place in FILES:
                others = [text for text in FILES[place] if text != (folder / place).read_text()]
                (folder / place).write_text(rng.choice(others))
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
