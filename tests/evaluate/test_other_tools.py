"""Each tool's files give the same counts by their own verdicts, and when graded again."""

import json

import polars as pl
import pytest

from comparisons import compared
from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.evaluate.responses import Responses, grade_responses
from fgrpo.formats.results import read_results
from fgrpo.formats.samples.scores import Scoring
from fgrpo.formats.tables.read import zipfile
from graders import grader, write_rows
from tiny_models import Notes

DATE = "2026-01-21T03-44-18.458309"
PROBLEMS = [("6 times 9?", "54", [1, 1]), ("100 less 37?", "63", [0, 1]), ("90 / 2?", "45", [0, 0])]
EXPECTED = [(2, 2), (2, 1), (2, 0)]
ROWS = [
    (i, text, gold, [rf"\boxed{{{gold if ok else 0}}}" for ok in oks], oks)
    for i, (text, gold, oks) in enumerate(PROBLEMS)
]
SAMPLES = [(i, j, text, gold, said[j], ok[j]) for j in (0, 1) for i, text, gold, said, ok in ROWS]
HEADER = {"status": "success", "eval": {"task": "evals/sums"}, "plan": {"config": {"top_p": 0.9}}}


def inspect_samples():
    for i, j, text, gold, said, ok in SAMPLES:
        parts = [{"type": "reasoning", "reasoning": "?"}, {"type": "text", "text": said}]
        reason = "max_tokens" if (i, j) == (2, 0) else "stop"
        output = {
            "choices": [{"message": {"content": parts if j else said}, "stop_reason": reason}]
        }
        row = {"id": i + 1, "epoch": j + 1, "input": text, "target": [gold], "output": output}
        yield row | {"scores": {"match": {"value": "IC"[ok]}}}


def inspect_json(folder, samples=None, **header):
    path = folder / "2026-01-21T03-44-18-00-00_sums_7XbXkT.json"
    log = HEADER | header | {"samples": samples or list(inspect_samples()), "reductions": [{}]}
    path.write_text(json.dumps(log, indent=1))
    return path


def inspect_eval(folder):
    with zipfile.ZipFile(path := folder / "log.eval", "w", zipfile.ZIP_ZSTANDARD) as archive:
        for row in inspect_samples():
            archive.writestr("samples/{id}_epoch_{epoch}.json".format(**row), json.dumps(row))
        archive.writestr("header.json", json.dumps(HEADER))
    return path


def nemo(folder):
    for j in (0, 1):
        rows = [
            {"problem": text, "expected_answer": gold, "generation": said[j]}
            | {"symbolic_correct": bool(ok[j])}
            for _, text, gold, said, ok in ROWS
        ]
        write_rows(folder / f"output-rs{j}.jsonl", rows)
    write_rows(folder / "output.jsonl", rows)
    return folder


def lighteval(folder):
    rows = [
        {"doc": {"id": str(i), "query": f"Solve: {text}", "choices": [gold], "gold_index": 0}}
        | {"model_response": {"text": said}, "metric": {"avg@n:n=2": sum(ok) / 2}}
        for i, text, gold, said, ok in ROWS
    ]
    pl.DataFrame(rows).write_parquet(path := folder / f"details_sums|0_{DATE}.parquet")
    return path


def lm_eval(folder):
    rows = [
        {"doc_id": i, "doc": {"question": text}, "target": gold, "resps": [said], "filter": name}
        | {"metrics": ["pass@1"], "pass@1": sum(ok) / 2}
        for name in ("strict", "flexible")
        for i, text, gold, said, ok in ROWS
    ]
    return write_rows(folder / f"samples_sums_{DATE}.jsonl", rows)


def verl(folder):
    rows = [
        {"input": f"user\n{text}\nassistant\n", "output": said, "gts": gold, "score": ok, "step": 1}
        for _, _, text, gold, said, ok in SAMPLES
    ]
    return write_rows(folder / "1.jsonl", rows)


def qwen(folder):
    rows = [
        {"idx": n, "question": text, "gt": gold, "code": [said], "score": [bool(ok)]}
        for n, (_, _, text, gold, said, ok) in enumerate(SAMPLES)
    ]
    return write_rows(folder / "test.jsonl", rows)


def nemo_gym(folder):
    rows = []
    for i, j, text, gold, said, ok in SAMPLES:
        draft = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": gold}]}
        parts = [{"type": "output_text", "text": said}]
        output = [draft, {"type": "message", "role": "assistant", "content": parts}]
        asked = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": text}]
        row = {"responses_create_params": {"input": asked if j else text}, "_ng_task_index": i}
        rows.append(row | {"response": {"output": output}, "expected_answer": gold, "reward": ok})
    return write_rows(folder / "rollouts.jsonl", rows)


def nested(column, sample):
    def make(folder):
        rows = [
            {"question": text, "answer": gold, "n": 2, "acc": sum(oks) / 2}
            | {column: [sample(*one) | {"id": 0} for one in zip(said, oks, strict=True)]}
            for _, text, gold, said, oks in ROWS
        ]
        return write_rows(folder / "nested.jsonl", rows)

    return make


NESTED = [
    nested("samples", lambda said, ok: {"response": said, "answer": "?", "correct": bool(ok)}),
    nested("outputs", lambda said, ok: {"text": said, "type": "sampled", "score": ok}),
    nested("responses", lambda said, ok: {"role": "assistant", "content": said, "reward": ok}),
    nested("rollouts", lambda said, ok: {"message": {"content": said}, "passed": bool(ok)}),
]


def batch(folder, **changes):
    rows = []
    for i, _, _, said, _ in ROWS:
        choices = [{"message": {"content": text}, "finish_reason": "stop"} for text in said]
        if i == 2:
            choices[0] = {"message": {"content": None}, "finish_reason": "length"}
        response = {"status_code": 200, "body": {"model": "m", "choices": choices}}
        rows.append({"id": "batch", "custom_id": f"t{i}", "response": response, "error": None})
    return write_rows(folder / "batch.jsonl", [*rows[:-1], rows[-1] | changes])


@pytest.fixture(scope="module")
def regrade():
    def counts(path, problems=None, report=None, **scoring):
        settings = ProblemSettings(file=problems and str(problems))
        source = Responses(path, settings, None, Scoring(**scoring))
        return grade_responses(source, judge, None, report or Notes())

    with grader(timeout=60) as judge:
        yield counts


@pytest.fixture
def problems(tmp_path_factory):
    rows = [
        {"id": f"t{i}", "idx": i, "problem": text, "answer": gold} for i, text, gold, *_ in ROWS
    ]
    return write_rows(tmp_path_factory.mktemp("problems") / "p.jsonl", rows)


@pytest.mark.parametrize(
    "make", [inspect_json, inspect_eval, nemo, lighteval, lm_eval, verl, qwen, nemo_gym, *NESTED]
)
def test_own_verdicts_and_regrading_agree(tmp_path, regrade, problems, make):
    path = make(tmp_path)
    own = read_results([path], Scoring())
    (row, *_) = compared(own, own)["rows"]
    assert row["value"] == 0.5
    assert sum(count.n for count in own.counts) == 6
    assert read_results([tmp_path], Scoring()).counts[0][1:] == own.counts[0][1:]
    assert regrade(path, problems)["n", "correct"].rows() == EXPECTED
    again = regrade(path)
    assert again["n", "correct"].rows() == EXPECTED
    again.with_columns(benchmark=pl.lit(row["benchmark"])).write_csv(tmp_path / "again.csv")
    (row, *_) = compared(own, read_results([tmp_path / "again.csv"], Scoring()))["rows"]
    assert row["delta"] == 0


@pytest.mark.parametrize("make", [inspect_eval, lighteval, lm_eval])
def test_the_tool_names_the_benchmark(tmp_path, make):
    assert read_results([make(tmp_path)], Scoring()).benchmarks == ["sums"]


def test_cut_offs_and_sampling_settings_are_passed_on(tmp_path, regrade):
    own = read_results([path := inspect_eval(tmp_path)], Scoring())
    assert [count.cut_off for count in own.counts] == [0, 0, 1]
    assert own.settings["sums", "top_p"] == {"0.9"}
    (again := regrade(path)).write_csv(tmp_path / "c.csv")
    assert again["cut_off"].to_list() == [0, 0, 1]
    assert read_results([tmp_path / "c.csv"], Scoring()).settings == {("sums", "top_p"): {"0.9"}}


def test_an_unfinished_inspect_log_is_reported(tmp_path):
    *samples, last = inspect_samples()
    failed = last | {"error": {"message": "rate limit"}, "scores": None}
    own = read_results([inspect_json(tmp_path, [*samples, failed], status="error")], Scoring())
    assert [count.n for count in own.counts] == [2, 2, 1]
    assert "did not finish" in own.warnings[0] and "1 samples ended in an error" in own.warnings[1]


def test_a_batch_is_graded_by_its_custom_ids(tmp_path, regrade, problems):
    counts = regrade(batch(tmp_path), problems)["problem_id", "n", "correct", "cut_off"]
    assert counts.rows() == [("t0", 2, 2, 0), ("t1", 2, 1, 0), ("t2", 2, 0, 1)]
    said = {"type": "message", "content": [{"type": "output_text", "text": "45"}]}
    body = {"model": "m", "output": [{"type": "reasoning"}, said]}
    assert regrade(batch(tmp_path, response={"body": body}), problems)["correct"][2] == 1
    expired, said = batch(tmp_path, response=None, error={"code": "batch_expired"}), Notes()
    assert regrade(expired, problems, said)["problem_id"].to_list() == ["t0", "t1"]
    assert "line 3: the request failed" in said.notes[0]


def test_evalplus_gives_base_and_plus(tmp_path):
    states = [("pass", "pass"), ("pass", "timeout"), ("fail", "pass")]
    tasks = {f"Toy/{i}": [{"base_status": b, "plus_status": p}] for i, (b, p) in enumerate(states)}
    (path := tmp_path / "eval_results.json").write_text(json.dumps({"hash": "0", "eval": tasks}))
    both = read_results([tmp_path], Scoring())
    scores = {row["benchmark"]: row["value"] for row in compared(both, both)["rows"]}
    assert (scores["Toy"], scores["Toy+"]) == pytest.approx((2 / 3, 1 / 3))
    assert not both.averaged
    plus = read_results([path], Scoring("plus")).counts
    assert [(count.correct, count.timeouts) for count in plus] == [(1, 0), (0, 1), (0, 0)]


def test_human_eval_passes_on_its_timeouts(tmp_path):
    rows = [
        {"task_id": "H/0", "result": r, "passed": r == "passed"} for r in ("passed", "timed out")
    ]
    (count,) = read_results(
        [write_rows(tmp_path / "s.jsonl_results.jsonl", rows)], Scoring()
    ).counts
    assert (count.n, count.correct, count.timeouts) == (2, 1, 1)


def test_columns_can_be_named(tmp_path, regrade, problems):
    rows = [{"name": f"t{i}", "out": {"text": said}} for i, _, _, _, said, _ in SAMPLES]
    path = write_rows(tmp_path / "r.jsonl", rows)
    with pytest.raises(InputError, match="--id-column"):
        regrade(path, problems)
    with pytest.raises(InputError, match="--response-column"):
        regrade(path, problems, id_column="name")
    counts = regrade(path, problems, id_column="name", response_column="out.text")
    assert counts["n", "correct"].rows() == EXPECTED


def test_an_equal_row_number_does_not_make_another_problem_the_same(tmp_path, regrade, problems):
    path = write_rows(tmp_path / "r.jsonl", [{"idx": 0, "question": "7 + 7?", "output": "54"}])
    with pytest.raises(InputError, match="problem 0 has another text"):
        regrade(path, problems)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ({"model": "old"}, {"model": "new"}, "one model's samples"),
        ({"step": 1}, {"step": 2}, "one model's samples"),
        ({"sample": 0}, {"sample": 0}, "sample 0 of its problem is listed twice"),
        ({"problem": "x"}, {"problem": "y"}, "(?i)two problems .*have the id p"),
    ],
)
def test_eval_refuses_what_compare_refuses(tmp_path, regrade, a, b, message):
    row = {"problem_id": "p", "answer": "1", "response": "1", "correct": True}
    path = write_rows(tmp_path / "r.jsonl", [row | a, row | b])
    with pytest.raises(InputError, match=message):
        regrade(path)
    with pytest.raises(InputError, match=message):
        compared(*[read_results([path], Scoring())] * 2)


@pytest.mark.parametrize(
    ("each", "given", "n", "warning"),
    [
        (1, None, 4, "taken for sampling seeds"),
        (2, None, 2, "taken for training seeds"),
        (1, "training", 1, None),
        (2, "sampling", 8, None),
    ],
)
def test_a_seed_column_is_never_read_silently(tmp_path, regrade, each, given, n, warning):
    row = {"answer": "1", "response": "1", "correct": True}
    rows = [row | {"problem_id": p, "seed": seed} for p in "ab" for seed in range(4)] * each
    path, said = write_rows(tmp_path / "r.jsonl", rows), Notes()
    own = read_results([path], Scoring(seeds=given))
    assert (
        {count.n for count in own.counts} == set(regrade(path, None, said, seeds=given)["n"]) == {n}
    )
    for notes in (own.warnings, said.notes):
        assert [warning in note for note in notes] == [True] * bool(warning)
