"""Against public files that this project did not produce."""

import json

import polars as pl
import pytest

from commands import ACTIVE, fgrpo, rows
from graders import answering, grader, read, write_rows

pytestmark = pytest.mark.full


def load(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def graded(tmp_path, responses, *args, env=ACTIVE):
    write_rows(tmp_path / "r.jsonl", responses)
    options = ("--responses", "r.jsonl", "--verdicts", "v.jsonl", "--set", "grading.timeout=60")
    fgrpo("eval", *options, *args, cwd=tmp_path, env=env)
    verdicts = load(tmp_path / "v.jsonl")
    assert {verdict["status"] for verdict in verdicts} == {"graded"}
    return verdicts


def test_published_pass_at_k_and_the_reference_test(reference_data):
    counts = reference_data / "counts"
    files = ("compare", "math500_base.csv", "math500_simplerl.csv")
    published = json.loads((counts / "math500_published.json").read_text())["pooled_pass_at_k"]
    found = rows(*files, "--k", ",".join(published["base"]), cwd=counts)
    for column, run in (("baseline", "base"), ("value", "simplerl")):
        assert {str(r["k"]): r[column] for r in found} == pytest.approx(published[run], abs=1e-12)
    (test,) = (row["subsampling"] for row in found if row["k"] == 32)
    assert test == pytest.approx({"p": 0.046297, "low": -0.028, "high": -0.002}, abs=5e-7)


def test_published_intervals_and_lost_problems(reference_data):
    counts = reference_data / "counts"
    published = json.loads((counts / "math500_published.json").read_text())
    args = ("math500_base.csv", "math500_simplerl.csv", "--k", ",".join(published["paired"]))
    found = json.loads(fgrpo("compare", *args, "--m", 1, "--format", "json", cwd=counts).stdout)
    for row, paired in zip(found["rows"], published["paired"].values(), strict=True):
        ends = [row["problems"]["low"], row["problems"]["high"]]
        assert ends == pytest.approx(paired["paired_bootstrap_95_ci"], abs=0.003)
    totals = [found["forgetting"][0][key] for key in ("both", "lost", "gained", "neither")]
    assert totals == list(published["pass128_categories"].values())


def test_other_tools_results_compare_as_they_are(reference_data):
    folder = reference_data / "responses"
    qwen, lm_eval = (load(folder / f"{n}.jsonl") for n in ("qwen_math_100x8", "lm_eval_samples"))
    lighteval = pl.read_parquet(folder / "lighteval_aime24.parquet")["metrics"].to_list()
    for name, problems, scores in [
        ("qwen_math_100x8.jsonl", 100, [score for row in qwen for score in row["score"]]),
        ("lm_eval_samples.jsonl", 10, [row["exact_match"] for row in lm_eval]),
        ("lighteval_aime24.parquet", 30, [row["extractive_match"] for row in lighteval]),
    ]:
        found = json.loads(fgrpo("compare", name, name, "--format", "json", cwd=folder).stdout)
        facts = found["benchmarks"]["results"]
        assert (facts["problems"], facts["n"]) == (problems, len(scores) // problems)
        assert found["rows"][0]["value"] == pytest.approx(sum(scores) / len(scores))


@pytest.mark.parametrize(
    ("name", "count", "task"),
    [
        ("aime24.jsonl", 30, "math"),
        ("aime25.jsonl", 30, "math"),
        ("aime25_struct_gold.verl.parquet", 30, "math"),
        ("amc23.jsonl", 40, "math"),
        ("gsm8k_test.jsonl", 1319, "math"),
        ("gsm8k_train_2000.jsonl", 2000, "math"),
        ("ifeval.jsonl", 541, "ifeval"),
        ("math500.jsonl", 500, "math"),
        ("math500.verl.parquet", 500, "math"),
        ("minerva.jsonl", 272, "math"),
        ("olympiadbench.jsonl", 675, "math"),
        ("synlogic_generated.jsonl", 94, "synlogic"),
    ],
)
def test_a_file_prepares_whole_and_its_golds_verify(reference_data, tmp_path, name, count, task):
    file = reference_data / "problems" / name
    (report,) = rows("prepare", "--file", file, "--out", "p.jsonl", cwd=tmp_path)
    assert (report["rows"], report["problems"], report["failing_gold"]) == (count, count, 0)
    assert {row["task"] for row in load(tmp_path / "p.jsonl")} == {task}
    assert read(tmp_path / "p.jsonl").problems == read(file).problems


def test_deepscaler_is_cleaned_as_a_plain_count_says(reference_data):
    file = reference_data / "problems/deepscaler_10k.verl.parquet"
    table = pl.read_parquet(file).select(
        text=pl.col("prompt").list.first().struct.field("content").str.replace_all(r"\s+", " "),
        gold=pl.col("reward_model").struct.field("ground_truth").str.strip_chars(),
    )
    groups = (
        table.filter(pl.col("gold") != "").group_by("text").agg(pl.col("gold").n_unique(), pl.len())
    )
    agreed = groups.filter(pl.col("gold") == 1)
    summary = read(file).summary()
    assert (summary["rows"], summary["empty_gold"]) == (10_000, 2)
    assert (summary["problems"], summary["duplicate"]) == (len(agreed), (agreed["len"] - 1).sum())


def test_two_layouts_of_a_benchmark_give_the_same_golds(reference_data):
    jsonl, verl = (
        read(reference_data / f"problems/math500.{s}") for s in ("jsonl", "verl.parquet")
    )
    assert jsonl.problems == verl.problems


def test_qwen_verdicts(reference_data, tmp_path):
    source = load(reference_data / "responses/qwen_math_100x8.jsonl")
    responses = [{"problem_id": r["idx"], "answer": r["gt"], "response": r["code"]} for r in source]
    expected = [score for row in source for score in row["score"]]
    verdicts = graded(tmp_path, responses)
    assert len(expected) == 800
    assert sum(v["correct"] == e for v, e in zip(verdicts, expected, strict=True)) >= 799


def test_gsm8k_verdicts(reference_data, tmp_path):
    problems = reference_data / "problems/gsm8k_test.jsonl"
    ids = {problem.text: problem.problem_id for problem in read(problems).problems}
    cases = [
        {"problem_id": ids[row["question"].strip()], "response": system["solution"]} | system
        for row in load(reference_data / "responses/gsm8k_gpt3_500x4.jsonl")
        for system in row.values()
        if isinstance(system, dict)
    ]
    verdicts = graded(tmp_path, cases, "--problems", problems)
    assert len(cases) == 2000
    assert [verdict["correct"] for verdict in verdicts] == [case["is_correct"] for case in cases]


@pytest.mark.parametrize("mode", ["strict", "loose"])
def test_ifeval_verdicts(reference_data, tmp_path, mode):
    source = load(reference_data / "responses/ifeval_gpt4.jsonl")
    args = ["--problems", reference_data / "problems/ifeval.jsonl"]
    args += ["--set", "data.loose=true"] if mode == "loose" else []
    env = ACTIVE | {"NLTK_DATA": str(reference_data / "nltk_data")}
    verdicts = graded(tmp_path, source, *args, env=env)
    assert [json.loads(v["extracted"]) for v in verdicts] == [row[mode] for row in source]
    assert [v["correct"] for v in verdicts] == [all(row[mode]) for row in source]


def test_ifeval_counts_the_sign_that_was_asked_for(reference_data, monkeypatch):
    monkeypatch.setenv("NLTK_DATA", str(reference_data / "nltk_data"))
    problems = read(reference_data / "problems/ifeval.jsonl").problems
    counting = [problem for problem in problems if problem.problem_id in ("1122", "1129")]
    texts = ["# ! " * 12, "abcdefghijklmnopqrstuvwxyz " * 12]
    with grader() as judge:
        for problem in counting:
            place = problem.metadata["instruction_id_list"].index("keywords:letter_frequency")
            verdicts = judge.grade([answering(problem, text) for text in texts])
            assert [json.loads(verdict.extracted)[place] for verdict in verdicts] == [True, False]
    assert len(counting) == 2
