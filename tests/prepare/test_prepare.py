import json

import polars as pl
import pytest

from commands import ACTIVE, ROOT, edit, fgrpo, init, rows
from fgrpo.config.catalogue import CATALOGUE
from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.files import write_text
from fgrpo.jobs.workspace import Workspace
from fgrpo.layout import PRESETS
from fgrpo.prepare.sources import read_rows
from fgrpo.tasks.task import MATH_PROMPT
from graders import read, write_rows

SAMPLE = ROOT / "data/sample_math.jsonl"
ANSWERS = ["23", r"\frac{1}{6}", "7", r"2\sqrt{2}", r"25\%", "1250"]
CHAT = [{"role": "user", "content": "q"}]


def only(tmp_path, row, **options):
    (problem,) = read(write_rows(tmp_path / "rows.jsonl", [row]), **options).problems
    return problem


def test_ids_and_problems_do_not_depend_on_order_or_format(tmp_path):
    problems = read(SAMPLE).problems
    assert [problem.answer for problem in problems] == ANSWERS
    pl.read_ndjson(SAMPLE).rename({"problem": "Question"}).reverse().write_csv(tmp_path / "t.csv")
    assert read(tmp_path / "t.csv").problems == problems[::-1]


@pytest.mark.parametrize(
    ("row", "answer"),
    [
        ({"problem": "q", "answer": "025"}, "025"),
        ({"PROBLEM": "q", "Final Answer": 0}, "0"),
        ({"question": "q", "problem": "q", "final_answer": ["$x$"]}, "$x$"),
        ({"question": "q", "final_answer": "['1/2']"}, "1/2"),
        ({"question": "q", "correct_answer": "2"}, "2"),
        ({"problem": "q", "solution": "\\boxed{7}\n#### Remarks"}, "7"),
        ({"problem": "q", "solution": r"$x=\boxed{1}$ and $x = \boxed{2}$"}, "1, 2"),
        ({"problem": "q", "problem_id": 1, "task": "math", "solution": r"\boxed{7}"}, "7"),
        ({"prompt": [{"role": "user", "content": [{"text": "q"}]}], "answer": 7}, "7"),
        ({"question": "q", "answer": "[1, 2]"}, "[1, 2]"),
        ({"question": "q", "answer": "Add.\n#### 1,2"}, "1,2"),
        (
            {"problem": "q", "solution": r"Not \boxed{1}, but after more work \boxed{\{2\}}."},
            r"\{2\}",
        ),
        ({"problem": "q", "solution": r"\boxed{1}", "answer": "2"}, "2"),
        ({"prompt": CHAT, "reward_model": {"ground_truth": r"\boxed{25\%}"}}, r"25\%"),
        ({"prompt": CHAT, "reward_model": {"ground_truth": ["7"]}}, "7"),
        ({"prompt": CHAT, "reward_model": {"ground_truth": {"question": "q", "target": "7"}}}, "7"),
        ({"prompt": str(CHAT), "reward_model": str({"ground_truth": "7"})}, "7"),
    ],
)
def test_the_gold_is_found(tmp_path, row, answer):
    problem = only(tmp_path, row)
    assert problem.answer == answer
    assert problem.prompt == [{"role": "system", "content": MATH_PROMPT}, *CHAT]


def test_columns_can_be_named(tmp_path):
    row = {"problem": "x", "Frage": "q", "info": {"a": "1", "b": "2"}}
    problem = only(tmp_path, row, problem_column="frage", answer_column="info.b")
    assert (problem.text, problem.answer) == ("q", "2")


def test_a_list_in_verls_layout_holds_alternatives(tmp_path):
    problem = only(tmp_path, {"prompt": CHAT, "reward_model": {"ground_truth": ["1", "one"]}})
    assert (problem.answer, problem.metadata) == ("1", {"alternatives": ["one"]})


@pytest.mark.parametrize(
    ("setting", "expected"), [("default", "own"), (None, "own"), ("mine", "mine")]
)
def test_a_rows_system_prompt_gives_way_only_to_the_users(tmp_path, setting, expected):
    row = {"prompt": [{"role": "system", "content": "own"}, *CHAT], "answer": "1"}
    prompt = only(tmp_path, row, system_prompt=setting).prompt
    assert [message["content"] for message in prompt] == [expected, "q"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "a", "answer": "1"}, "no column called problem.*problem_column"),
        ({"problem": "a", "result": "1"}, "no column called answer.*answer_column"),
        ({"problem": "a", "question": "b", "answer": "1"}, "'problem' and 'question' differ"),
        (
            {"problem": "a", "answer": "1", "final_answer": "2"},
            "'answer' and 'final_answer' differ",
        ),
        ({"problem": "a", "answer": ["1", "2"]}, "'answer' lists several answers"),
        ({"problem": "a", "answer": {"x": 1, "y": 2}}, "'answer' has the parts x, y"),
        ({"problem": "a", "answer": "['12' '13']"}, "'answer' lists several answers"),
        ({"problem": "a", "choices": ["x", "y"], "answer": 1}, "the answer must be an option's"),
        ({"problem": ["a", "b"], "answer": "1"}, "'problem' must be text"),
        ({"problem": "a", "answer": "1", "problem_id": "7"}, "the id 7 is also at"),
    ],
)
def test_an_ambiguous_row_is_named(tmp_path, row, message):
    fine = {"problem": "fine", "answer": "1", "problem_id": 7}
    with pytest.raises(InputError, match=f"rows.jsonl, line 2: {message}"):
        read(write_rows(tmp_path / "rows.jsonl", [fine, row]))


def test_a_decimal_comma_is_not_guessed(tmp_path):
    (path := tmp_path / "t.csv").write_text("problem;answer\na;0,5\n")
    with pytest.raises(InputError, match="line 2: the answer 0,5 could be"):
        read(path)
    path.write_text("problem;answer\na;1,5\nb;0.5\n")
    assert [problem.answer for problem in read(path).problems] == ["1,5", "0.5"]


def test_converting_reports_and_keeps_every_row_left_out(tmp_path):
    pairs = [
        ("é", "1"),
        ("e\u0301 ", "$1$"),
        ("b", "2"),
        ("b", "3"),
        ("c", None),
        ("", "1"),
        ("d", "}"),
    ]
    write_rows(tmp_path / "in.jsonl", [{"problem": p, "answer": a} for p, a in pairs])
    (report,) = rows("prepare", "--file", "in.jsonl", "--out", "p.jsonl", cwd=tmp_path)
    assert report == {
        "data": "in.jsonl",
        "rows": 7,
        "problems": 2,
        "duplicate": 1,
        "conflicting": 2,
        "too_long": 0,
        "empty_gold": 1,
        "empty_problem": 1,
        "failing_gold": 1,
        "lost_backslash": 0,
    }
    dropped = pl.read_ndjson(tmp_path / "p.dropped.jsonl").sort("place")
    assert dropped["reason"].to_list() == [
        *("duplicate", "conflicting", "conflicting", "empty_gold", "empty_problem")
    ]
    assert dropped["row"].to_list() == [{"problem": p, "answer": a} for p, a in pairs[1:6]]
    assert pl.read_ndjson(tmp_path / "p.flagged.jsonl")["place"].item() == "in.jsonl, line 7"
    assert read(tmp_path / "p.jsonl").problems == read(tmp_path / "in.jsonl").problems


def test_latex_that_lost_its_backslash_in_json_is_flagged(tmp_path):
    (tmp_path / "in.jsonl").write_text(r'{"problem": "Half of 4?", "answer": "\frac{4}{2}"}')
    (report,) = rows("prepare", "--file", "in.jsonl", "--out", "p.jsonl", cwd=tmp_path)
    assert report["lost_backslash"] == 1


def test_a_refused_file_leaves_no_output(tmp_path):
    (tmp_path / "in.csv").write_text("problem,answer\na,1\nb,1,000\n")
    failed = fgrpo("prepare", "--file", "in.csv", "--out", "p.jsonl", cwd=tmp_path, status=2)
    assert "in.csv, line 3" in failed.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_every_name_stands_for_a_hub_data_set():
    entries = {f"data.{name}": None for name in CATALOGUE}
    entries["data.grade_school"] = {"source": "gsm8k", "split": "train"}
    data = Workspace(PRESETS / "small-llm").params(entries).data
    assert {name for name in data if data[name].source} - {"grade_school"} == {
        *("deepscaler", "math500", "aime24", "aime25", "amc23", "minerva", "olympiadbench"),
        *("gpqa_diamond", "ifeval", "synlogic", "gsm8k", "humaneval", "mbpp"),
    }
    school = data["grade_school"]
    assert (school.source, school.subset, school.split) == ("openai/gsm8k", "main", "train")
    assert data["deepscaler"].max_prompt_tokens == 1024


@pytest.mark.full
def test_data_set_folders_overlap_and_an_unreachable_hub(tmp_path):
    env = ACTIVE | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(tmp_path / "cache")}
    sample = pl.read_ndjson(SAMPLE)
    (tmp_path / "hub").mkdir()
    sample[:3].write_parquet(tmp_path / "hub/test.parquet")
    wrapped = pl.format("User: {} Assistant:", pl.col("problem").str.to_uppercase())
    pl.concat([sample[:1].with_columns(problem=wrapped), sample[1:2], sample[3:]]).write_parquet(
        tmp_path / "hub/train.parquet"
    )
    data = {"math500": {"file": "../hub"}, "mine": {"file": "../hub", "split": "train"}}
    settings = {"data": data, "train.data": "mine", "benchmarks": ["math500"]}
    folder = init(tmp_path / "lab", settings, "small-llm")

    done = fgrpo("prepare", "--format", "json", cwd=folder, env=env)
    found = [(r["data"], r["problems"], r["in_benchmark"]) for r in json.loads(done.stdout)["rows"]]
    assert found == [("math500", 3, None), ("mine", 5, 2)]
    assert "2 training prompts of mine appear in math500" in done.stderr
    assert len(pl.read_ndjson(folder / "artifacts/overlap/overlap.jsonl")) == 2

    edit(folder, {"data.gpqa_diamond": {}, "data.aime24": {}, "data.both": {"file": "../hub"}})
    for name, hub_id in (
        ("gpqa_diamond", "Idavidrein/gpqa"),
        ("aime24", "HuggingFaceH4/aime_2024"),
    ):
        offline = fgrpo("prepare", name, cwd=folder, env=env, status=2).stderr
        assert all(word in offline for word in (hub_id, "network", "hf auth login", "`file`"))
    assert (
        "Choose one with `split`" in fgrpo("prepare", "both", cwd=folder, env=env, status=2).stderr
    )


def test_offline_a_hub_data_set_is_of_its_revision_or_refused(tmp_path, monkeypatch):
    import datasets
    import huggingface_hub

    old, new = "a" * 40, "b" * 40
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    # What a download of the newer commit leaves behind.
    file = write_rows(tmp_path / "rows.jsonl", [{"problem": "new", "answer": "1"}])
    built = datasets.packaged_modules.json.Json(data_files=str(file), dataset_name="sums")
    built.download_and_prepare(str(tmp_path / "cache/lab___sums/default/0.0.0" / new))
    card = tmp_path / "hub/datasets--lab--sums"
    for tag, commit in (("v1", old), ("v2", new)):
        write_text(card / "refs" / tag, commit)
        write_text(card / "snapshots" / commit / "README.md", "")

    def problems(revision):
        settings = ProblemSettings(source="lab/sums", revision=revision)
        return [row.get("problem") for row in read_rows(settings, tmp_path)]

    assert problems(None) == problems(new) == problems("v2") == ["new"]
    for revision in (old, "v1", "v3"):
        with pytest.raises(InputError, match=f"of commit {new}, and not of {revision}"):
            problems(revision)
