"""The paper preset, shrunk to a tiny model and a few problems."""

import json

import polars as pl
import pytest

from commands import ACTIVE, call, edit, init, repro, rows, run_all
from faults import results
from model_folders import save_model

pytestmark = pytest.mark.full
BASELINE, FOCAL = "qwen25_grpo", "qwen25_fgrpo"
FILES = {name: f"{name}.jsonl" for name in ("aime24", "aime25", "amc23", "math500", "minerva")} | {
    "olympiadbench": "olympiadbench.jsonl",
    "deepscaler": "deepscaler_10k.verl.parquet",
    "ifeval": "ifeval.jsonl",
    "synlogic": "synlogic_generated.jsonl",
}
# Every data set is prepared, but each job takes seconds to start, so only one a task is sampled.
BENCHMARKS = ["aime25", "gpqa_diamond", "ifeval", "synlogic"]


def stand_in_for_synlogic(checkout):
    (checkout / "base").mkdir(parents=True)
    (checkout / "base/data.py").write_text("from types import SimpleNamespace as Data\n")
    (checkout / "task2verifier.py").write_text(
        "class Yes:\n"
        "    def verify(self, data, text):\n"
        "        return text == 'yes'\n"
        "class Any(dict):\n"
        "    __contains__ = lambda self, family: True\n"
        "    __missing__ = lambda self, family: Yes\n"
        "verifier_classes = Any()\n"
    )


def made_up_gpqa(path):
    wrong = {f"Incorrect Answer {i}": [str(100 + i)] * 3 for i in (1, 2, 3)}
    questions = {"Question": [f"What is {i} squared?" for i in (2, 3, 4)]}
    pl.DataFrame(questions | {"Correct Answer": ["4", "9", "16"]} | wrong).write_csv(path)


def estimated(folder):
    return {row["job"]: row for row in rows("check", cwd=folder)}


def safetensors_bytes(*folders):
    """The cache names its files by checksum, so they are known by their first bytes."""
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    found = [file.stat() for file in files if file.read_bytes()[4:10] == b'\0\0\0\0{"']
    return sum({stat.st_ino: stat.st_size for stat in found}.values())


def test_the_shrunk_paper_preset_runs_to_its_tables(reference_data, tmp_path, monkeypatch):
    monkeypatch.setitem(ACTIVE, "NLTK_DATA", str(reference_data / "nltk_data"))
    problems = reference_data / "problems"
    data = {name: {"file": str(problems / file), "limit": 4} for name, file in FILES.items()}
    settings = {f"data.{n}.{k}": value for n, own in data.items() for k, value in own.items()}
    folder = init(tmp_path / "paper", settings, preset="paper")
    stand_in_for_synlogic(folder / "SynLogic")
    made_up_gpqa(folder / "gpqa.csv")
    # Its words are answers, so that it is sometimes right.
    first = pl.read_parquet(data["deepscaler"]["file"]).head(4)
    golds = [gold.replace(" ", "") for gold in first["reward_model"].struct["ground_truth"]]
    words = [rf"\boxed{{{answer}}}" for answer in (*golds, "70", *"ABCD")]
    save_model(folder / "tiny", [*words, "<answer>yes</answer>"])
    runs = {BASELINE: {}, FOCAL: {"gamma": 0.5}}
    edit(
        folder,
        {
            "data.gpqa_diamond.file": "gpqa.csv",
            "models": {"qwen25": {"source": "tiny", "max_new_tokens": 4}},
            "runs": runs,
            "train.epochs": 2,
            "train.lr": 1e-2,
            "train.prompts": 4,
            "train.group_size": 32,
            "train.cut_off": "grade",
            "eval.cut_off": "grade",
            "train.mini_batch_prompts": 2,
            "train.eval_steps": 2,
            "train.eval_samples": 4,
            "select": {"best_on": {"aime25": 4}, "not_after": {FOCAL: BASELINE}},
            "benchmarks": BENCHMARKS,
            "rollout.n": 64,
            "compare.pairs": {FOCAL: BASELINE},
            "compare.k": [1, 16],
            "compare.m": 16,
            "compare.averages": {"math": BENCHMARKS[:1], "out_of_domain": BENCHMARKS[1:]},
            "drift.deepscaler": {"samples": 64, "share": 0.5},
            "simulate.paper": {"group_size": [2, 8], "seeds": 1, "steps": 5},
            "runtime.device": "cpu",
        },
    )
    estimates = estimated(folder)
    assert run_all(folder) == set(estimates)
    assert repro(folder) == set()
    assert estimated(folder) == {}

    compared = rows("compare", cwd=folder)
    assert {(row["run"], row["benchmark"], row["k"]) for row in compared} == {
        (FOCAL, name, k) for name in (*BENCHMARKS, "math", "out_of_domain") for k in (1, 16)
    }
    assert all(row["value"] > 0 for row in compared if row["k"] == 16)
    table = (folder / "artifacts/compare/comparison.md").read_text()
    assert f"| run | {' | '.join(BENCHMARKS)} | math | out_of_domain | drift |" in table
    manifests = folder / "artifacts/manifests"
    steps = [json.loads((manifests / f"select/{run}-0.json").read_bytes()) for run in runs]
    assert steps[1]["details"]["step"] <= steps[0]["details"]["step"]

    # The estimates, against what the run really sampled and wrote.
    for path in (folder / "artifacts/rollouts").iterdir():
        tokens, row = pl.read_parquet(path)["tokens"], estimates[f"rollout@{path.name}"]
        assert len(tokens) == row["samples"]
        assert row["tokens"] / 2 < tokens.sum() <= row["tokens"]
    groups = pl.read_parquet(folder / f"artifacts/runs/{FOCAL}-0/groups.parquet")
    assert estimates[f"train@{FOCAL}-0"]["samples"] == groups["n"].sum() + 4 * 4
    weights = sum(row["disk"] for job, row in estimates.items() if job[:6] in ("train@", "select"))
    used = safetensors_bytes(folder / "artifacts", folder / ".dvc/cache")
    assert weights == pytest.approx(used, rel=0.05)

    # The stages that no other test starts through DVC.
    before = results(folder)
    jobs = (f"validate@{FOCAL}-0-aime25", "rare@qwen25-deepscaler", f"drift@{FOCAL}-0-deepscaler")
    said = call("dvc", "repro", "--force", "--single-item", *jobs, cwd=folder).stdout
    assert all(f"Running stage '{job}'" in said for job in jobs)
    assert results(folder) == before
