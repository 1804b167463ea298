"""The Python API, on a workspace that the released version made."""

import asyncio
import json
import subprocess
import sys
from collections import Counter

import numpy as np
import polars as pl
import pytest

import fgrpo
from fgrpo import layout
from fgrpo.errors import InputError
from fgrpo.files import link, write_text
from fgrpo.jobs.driver import Driver
from fgrpo.jobs.store.runs import answers_given
from fgrpo.jobs.workspace import Workspace
from fgrpo.stats.votes import Answers
from stored import unpack


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("api") / "lab [1]")


def test_samples_add_up_to_the_counts(folder):
    counts, samples = fgrpo.load_counts(folder), fgrpo.load_samples(folder / "artifacts")
    keys = ["run", "seed", "benchmark", "problem_id"]
    added = samples.group_by(keys).agg(n=pl.len(), correct=pl.sum("correct"))
    assert added.sort(keys).rows() == counts.select(added.columns).sort(keys).rows()
    assert set(counts["run", "seed"].rows()) == {("base", None), ("fgrpo", 0)}
    assert fgrpo.load_samples(folder, "base", ["maze_test"])["text"].len() == 12 * 64


def test_a_list_of_start_models_is_one_run_beside_another_model(folder, tmp_path):
    (tmp_path / "params.yaml").touch()
    manifest = json.loads((folder / layout.manifest("eval", "base-tiny-maze_test")).read_text())
    for model, seed in {"b": 0, "a": 1, "other": None}.items():
        key, manifest["spec"]["seed"] = f"base-{model}-maze_test", seed
        write_text(tmp_path / layout.manifest("eval", key), json.dumps(manifest))
        link(folder / layout.evaluation("base-tiny-maze_test"), tmp_path / layout.evaluation(key))
    found = set(fgrpo.load_counts(tmp_path)["run", "seed"].rows())
    assert found == {("base_b", 0), ("base_b", 1), ("base_other", None)}


def test_metrics_have_a_row_a_step(folder):
    metrics = fgrpo.load_metrics(folder)
    assert metrics["run", "seed", "step"].rows() == [("fgrpo", 0, step) for step in (1, 2, 3)]
    assert metrics["reward"].is_between(0, 1).all()


def test_a_comparison_keeps_the_released_fields(folder):
    found = fgrpo.compare_runs("base", "fgrpo", workspace=folder)
    released = json.loads((folder / "expected.json").read_text())
    for now, then in zip(found.json["rows"], released, strict=True):
        for key, value in then.items():
            assert now[key] == pytest.approx(value)
    assert found.rows["value"].to_list() == [row["value"] for row in released]
    assert found.json["runs"]["fgrpo"]["training"]["gamma"] == 1
    assert found.json["runs"]["fgrpo"]["training"]["lora_alpha"] is None
    assert found.json["drift"]["fgrpo"].keys() == {"maze_train"}


def test_the_vote_of_all_samples_goes_to_the_most_frequent_answer(folder):
    shares = []
    for _, problem in fgrpo.load_samples(folder, "base").group_by("problem_id"):
        votes = Counter(row for row in problem["extracted", "correct"].rows() if row[0])
        shares.append(
            np.mean([right for (_, right), n in votes.items() if n == max(votes.values())])
        )
    scores = fgrpo.compare_runs("base", "fgrpo", workspace=folder, k=64).json["scores"]
    assert (scores[1]["run"], scores[1]["k"]) == ("base", 64)
    assert scores[1]["maj"] == pytest.approx(np.mean(shares))
    assert scores[1]["distinct_correct"] == pytest.approx(scores[1]["value"])


@pytest.mark.full
def test_the_report_states_settings_and_shows_responses(folder, tmp_path):
    page = fgrpo.compare_runs("base", "fgrpo", workspace=folder).write_report(tmp_path).read_text()
    assert "gamma=1 " in page
    first = fgrpo.load_samples(folder).filter(sample=0)
    shown = first.filter(pl.col("problem_id").map_elements(page.__contains__, pl.Boolean))
    assert sum(f"<pre>{text}</pre>" in page for text in shown["text"]) >= 6


def test_files_need_no_workspace(folder):
    path = folder / "artifacts/evals/fgrpo-0-maze_test/counts.csv"
    assert fgrpo.compare_runs(path, f"again={path}", k=[1], alpha=0.1).rows["delta"].item() == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda at: fgrpo.load_counts(at, "fgpro"), "Did you mean 'fgrpo'"),
        (lambda at: fgrpo.load_samples(at, benchmarks="aime"), "no evaluated data set"),
        (lambda at: fgrpo.load_metrics(at.parent), "not in a workspace"),
        (lambda at: fgrpo.compare_runs("base", "fgrpo", workspace=at, alfa=0.1), "alpha"),
        (lambda at: fgrpo.grade([], rewad="r.py:f"), "Did you mean 'reward'"),
        (lambda at: fgrpo.grade([], reward=len), "my_file.py:function"),
        (lambda at: fgrpo.grade(["7"]), "must be a dict"),
        (lambda at: fgrpo.evaluate_model(None, "math500"), "Give a model"),
    ],
)
def test_mistakes_are_named(folder, call, message):
    with pytest.raises(InputError, match=message):
        call(folder)


@pytest.mark.parametrize(
    ("task", "expected"),
    [("math", Answers(7, [3], [2])), ("synlogic", Answers(7, [2, 1], [2])), ("ifeval", None)],
)
def test_a_task_says_which_answers_are_the_same(tmp_path, task, expected):
    verdicts = {
        "problem_id": "p",
        "extracted": ["1/2", "1/2", "0.5", "x + 1", "x+1", None, "ZeroDivisionError"],
        "correct": [True] * 3 + [False] * 4,
        "status": ["graded"] * 6 + ["error"],
    }
    pl.DataFrame(verdicts).write_parquet(tmp_path / "0.parquet")
    golds = pl.DataFrame({"problem_id": ["p"], "task": [task]})
    assert answers_given(golds, tmp_path).get("p") == expected


def test_rows_frames_and_files_are_graded_alike_and_compared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "r.py").write_text("def f(response, answer):\n    return response == answer")
    rows = [
        {"problem": f"{i}?", "answer": "3", "response": said} for i in range(4) for said in "34"
    ]
    options = {"reward": "r.py:f", "settings": {"runtime.grading_workers": 1}}
    half = fgrpo.grade(rows, out="half.csv", **options)
    assert half["n", "correct"].rows() == [(2, 1)] * 4
    frame = pl.DataFrame(rows).with_columns(said=pl.lit("3")).drop("response")
    whole = fgrpo.grade(frame, response_column="said", **options)
    found = fgrpo.compare_runs({"lr=1": half, "lr=2": whole}, k=1).rows
    assert found["run", "delta"].rows() == [("lr=2", 0.5)]
    assert fgrpo.compare_runs("half.csv", half, whole, k=1).rows["delta"].to_list() == [0, 0.5]


def test_a_frame_of_stored_counts_compares_as_its_runs_do(folder):
    stored = fgrpo.compare_runs("base", "fgrpo", workspace=folder).rows
    framed = fgrpo.compare_runs(fgrpo.load_counts(folder)).rows
    assert framed["run", "k", "value", "delta"].equals(stored["run", "k", "value", "delta"])


@pytest.mark.full
def test_run_does_what_the_command_does_and_leaves_the_workspace_free(tmp_path, capsys):
    folder = unpack(tmp_path / "lab")

    async def in_a_notebook():
        return fgrpo.run(folder, jobs=1)

    found = asyncio.run(in_a_notebook())
    assert "compare: done." in capsys.readouterr().err
    assert found.rows.equals(fgrpo.compare_runs("base", "fgrpo", workspace=folder).rows)
    assert found.write_report(tmp_path / "out").exists()
    status = {row["job"]: row for row in Driver(Workspace(folder), {}).status()}
    assert {row["state"] for row in status.values()} == {"done"}
    assert status["compare"]["device_seconds"] > 0
    assert status["train@fgrpo-0"]["device_seconds"] is None, "it was trained elsewhere"
    claim = "import fcntl; fcntl.lockf(open('.work/claims', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    subprocess.run([sys.executable, "-c", claim], cwd=folder, check=True)
