"""Reading what other tools log. `test_reference.py` has their real files."""

import json

import polars as pl
import pytest

from comparisons import compared
from fgrpo.errors import InputError
from fgrpo.formats.results import read_results
from fgrpo.formats.samples.scores import Scoring

VERDICTS = {"What is 1 + 1?": [1, 1, 0, 1], "Is 91 prime?": [0, 0, 0, 0], "Add 2, 3.": [0, 1, 0, 0]}
SAMPLES = [(text, verdict) for text, verdicts in VERDICTS.items() for verdict in verdicts]
NUMBERED = list(enumerate(VERDICTS.items()))
DATE = "2026-01-21T03-44-18.458309"


def lm_eval(doc_id, text, temperature=1.0, chosen="none", **metrics):
    arguments = {"gen_args_0": {"arg_0": f"Q: {text}", "arg_1": {"temperature": temperature}}}
    row = {"doc_id": doc_id, "doc": {"question": text}, "arguments": arguments, "filter": chosen}
    return row | {"filtered_resps": [["r"] * 4], "metrics": list(metrics), **metrics}


LAYOUTS = {
    "samples.csv": [{"question": text, "correct": bool(verdict)} for text, verdict in SAMPLES],
    "chat.parquet": [
        {"prompt": [{"role": "system", "content": "s"}, {"role": "user", "content": t}], "score": v}
        for t, v in SAMPLES
    ],
    "qwen.jsonl": [
        {"idx": i, "question": text, "code": ["r", "r"], "score": [bool(v) for v in half]}
        for i, (text, half) in enumerate(
            (t, v[j : j + 2]) for j in (0, 2) for t, v in VERDICTS.items()
        )
    ],
    "verl.jsonl": [
        {"input": f"system\nBe brief.\nuser\n{t}\nassistant\n", "score": 2.0 * v - 1, "step": 5}
        for t, v in SAMPLES
    ],
    "verl_llama.jsonl": [
        {"input": f"system\n\nToday: 1 May\n\nuser\n\n{t}assistant\n\n", "score": 0.1, "acc": v}
        for t, v in SAMPLES
    ],
    "lm_eval.jsonl": [lm_eval(i, t, **{"pass@1": sum(v) / 4}) for i, (t, v) in NUMBERED],
    "lighteval_2025.parquet": [
        {
            "example": t,
            "metrics": {"math_pass@1:1_samples": v[0], "math_pass@1:4_samples": sum(v) / 4},
        }
        for t, v in VERDICTS.items()
    ],
    "lighteval.parquet": [
        {
            "doc": {"id": str(i), "query": text},
            "model_response": {"text": ["r"] * 4},
            "metric": {"pass@k:k=4&n=4": max(verdicts), "avg@n:n=4": sum(verdicts) / 4},
        }
        for i, (text, verdicts) in NUMBERED
    ],
}


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        getattr(pl.DataFrame(rows), f"write_{path.suffix[1:]}")(path)
    return path


def read(folder, rows, name="r.jsonl", **scoring):
    return read_results([write(folder / name, rows)], Scoring(**scoring))


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_pairs_by_text_with_rows_numbered_otherwise(tmp_path, name):
    other = [{"id": 2 - i, "problem": f" {text}", "correct": [0] * 4} for i, (text, _) in NUMBERED]
    result = compared(read(tmp_path, LAYOUTS[name], name), read(tmp_path, other))
    assert result["benchmarks"]["results"]["n"] == 4
    lost = {p["text"]: p["baseline"] for p in result["forgetting"][0]["lost_problems"]}
    assert lost == pytest.approx({"What is 1 + 1?": 0.75, "Add 2, 3.": 0.25})


def test_real_ids_pair_without_text_and_a_stated_benchmark_wins(tmp_path):
    samples = [{"task_id": name, "passed": ok} for name, ok in (("x", 1), ("y", 0), ("x", 0))]
    counts = [{"benchmark": "code", "problem_id": name, "n": 2, "correct": 2} for name in "yx"]
    (row,) = compared(read(tmp_path, samples), read(tmp_path, counts))["rows"]
    assert (row["benchmark"], row["baseline"], row["value"]) == ("code", 0.25, 1)


def test_pairing_by_row_number_gets_a_warning(tmp_path):
    bare = read(tmp_path, [{"idx": i, "score": [1, 0]} for i in range(3)])
    (warning,) = compared(bare, read(tmp_path, LAYOUTS["lm_eval.jsonl"]))["warnings"]
    assert "row numbers pair them" in warning


def test_lm_eval_filters_are_not_taken_for_samples(tmp_path):
    rows = [
        lm_eval(0, "q", chosen=name, exact_match=ok) for name, ok in (("strict", 0), ("flex", 1))
    ]
    for metric, correct in ((None, 0), ("exact_match,flex", 1)):
        (count,) = read(tmp_path, rows, metric=metric).counts
        assert (count.n, count.correct) == (1, correct)


def test_differing_sampling_and_graders_get_a_warning(tmp_path):
    a = read(tmp_path, [lm_eval(0, "q", 1.0, exact_match=1)])
    b = read(tmp_path, [lm_eval(0, "q", 0.6, math_verify=1)])
    assert compared(a, b)["warnings"] == [
        "The results differ in temperature: 1 in a; 0.6 in b.",
        "The results differ in grader: exact_match in a; math_verify in b.",
    ]
    assert compared(a, a)["warnings"] == []


def test_a_folder_holds_a_file_a_benchmark(tmp_path):
    write(tmp_path / f"samples_gsm8k_cot_{DATE}.jsonl", LAYOUTS["lm_eval.jsonl"])
    write(tmp_path / f"details_custom|aime24|0_{DATE}.parquet", LAYOUTS["lighteval.parquet"])
    write(tmp_path / "math500/test_t0.6.jsonl", LAYOUTS["qwen.jsonl"])
    (tmp_path / f"results_{DATE}.json").write_text("{}")
    assert read_results([tmp_path], Scoring()).benchmarks == ["aime24", "math500", "gsm8k_cot"]
    write(tmp_path / "math500/test_t1.0.jsonl", LAYOUTS["qwen.jsonl"])
    with pytest.raises(InputError, match="both hold math500"):
        read_results([tmp_path], Scoring())


def test_partial_rewards_need_a_threshold(tmp_path):
    rows = [{"input": "q", "score": score} for score in (0.1, 0.9, 1)]
    with pytest.raises(InputError, match=r"line 1: 'score' is 0\.1, .* --threshold"):
        read(tmp_path, rows)
    assert read(tmp_path, rows, threshold=0.9).counts[0].correct == 2


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"id": "x", "response": "r"}], "grade the file with `fgrpo eval`"),
        ([{"correct": 1}], "no column called problem_id"),
        ([{"id": "x", "correct": [1, None, None]}], "line 1: 'correct' is empty. With 2 such"),
        ([{"id": "x", "score": []}], "is empty"),
        ([{"id": "x", "sample": 0, "correct": 1}] * 2, "sample 0 of its problem is listed twice"),
        ([{"input": "q", "score": 1, "step": step} for step in (5, 10)], "step is 10, but 5"),
        ([{"id": "x", "problem": text, "correct": 1} for text in "pq"], "have the id x"),
        ([lm_eval(0, "q", **{"pass@8": 1})], "does not tell how many"),
        ([lm_eval(0, "q", **{"pass@1": 0.3})], "no share of 4 samples"),
    ],
)
def test_what_cannot_be_counted_is_refused(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        compared(read(tmp_path, rows), read(tmp_path, rows))


@pytest.mark.parametrize(
    "bad", [{"id": "x", "correct": None}, {"id": "x", "correct": "?"}, {"correct": 0}, [0]]
)
def test_one_bad_row_is_left_out_with_a_warning(tmp_path, bad):
    found = read(tmp_path, [{"id": "x", "correct": 1}, bad, {"id": "x", "correct": 1}])
    assert [(count.n, count.correct) for count in found.counts] == [(2, 2)]
    assert "line 2" in found.warnings[0]


def test_an_id_counts_for_more_than_a_column_that_may_be_the_models_answer(tmp_path):
    rows = [{"id": "x", "problem": "q", "answer": said, "correct": said == 1} for said in (1, 2)]
    assert [count.n for count in read(tmp_path, rows).counts] == [2]


@pytest.mark.parametrize("more", [{}, {"n": 1}])
def test_a_name_is_the_same_however_its_accents_are_stored(tmp_path, more):
    rows = [
        {"benchmark": e, "problem_id": f"{e}{i}", "correct": 1} | more
        for i, e in enumerate(["é", "e\u0301"])
    ]
    assert [count[:2] for count in read(tmp_path, rows).counts] == [("é", "é0"), ("é", "é1")]


def test_a_setting_is_the_same_however_its_number_is_spelt(tmp_path):
    spelt = ["0.6", "0,6", "0.60", "6E-01"]
    rows = [{"id": "x", "correct": 1, "temperature": text, "dtype": "bf16"} for text in spelt]
    found = read(tmp_path, rows, "r.csv").settings
    assert found == {("results", "temperature"): {"0.6"}, ("results", "dtype"): {"bf16"}}
