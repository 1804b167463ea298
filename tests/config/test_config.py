import json
import re

import pytest

from fgrpo.errors import InputError
from fgrpo.jobs import params_file
from fgrpo.jobs.plan import Plan
from fgrpo.jobs.workspace import Workspace
from fgrpo.layout import PRESETS

MAZE = Workspace(PRESETS / "maze")


def load(*assignments):
    return MAZE.params(params_file.parse_overrides(assignments))


def specs(*assignments):
    return {job.name: job.text() for job in Plan(load(*assignments), MAZE.root).jobs}


@pytest.mark.parametrize("preset", ["maze", "small-llm"])
def test_presets_plan_and_their_runs_differ_in_gamma_alone(preset):
    loaded = Workspace(PRESETS / preset).params()
    assert Plan(loaded, PRESETS / preset).jobs[-1].name == "compare"
    assert loaded.runs["grpo"].model_copy(update={"gamma": 1.0}) == loaded.runs["fgrpo"]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.gama=1", "train.gama: unknown setting. Did you mean 'gamma'?"),
        ("runs.fgrpo.setps=1", "runs.fgrpo.setps: unknown setting. Did you mean 'steps'?"),
        ("rolout.n=1", "rolout: unknown setting. Did you mean 'rollout'?"),
        ("data.maze_test.cont=1", "data.maze_test.cont: unknown setting. Did you mean 'count'?"),
        (
            "models.tiny.warm_start.layer=1",
            "warm_start.layer: unknown setting. Did you mean 'layers'",
        ),
        ("train.stop=[x]", "train.stop: unknown setting. Did you mean 'data.NAME.stop'?"),
        ("rollout.stop=[x]", "Did you mean 'data.NAME.stop'?"),
        ("train.stops=[x]", "unknown setting. Valid names: model, data"),
        ("train.min_new_tokens=1", "unknown setting. Valid names"),
        ("train.beta=0.1", "Did you mean 'kl_penalty'?"),
        ("train.learning_rate=0.1", "Did you mean 'lr'?"),
        ("train.seed=1", "Did you mean 'seeds'?"),
        ("train.rl=1", "Did you mean 'lr'?"),
        ("train.steps=1000000000", "train.steps: should be less than or equal to 1000000"),
        ("rollout.n=1000000000", "rollout.n: should be less than or equal to"),
        ("runs.grpo={prompts: 9999, group_size: 9999}", "over the limit of 10,000,000"),
        pytest.param(f"seeds={list(range(1001))}", "1,001 entries; the limit is 1,000", id="seeds"),
        ("runs.grpo.start_from=fgrpo", "runs.grpo.start_from: list fgrpo before it"),
        ("runs.fgrpo.start_from=gpro", "Did you mean 'grpo'?"),
        ("runs.fgrpo.start_from=grpo:last", "as in grpo or grpo:200"),
        ("runs={a: {epochs: 1}, b: {start_from: a}}", "name one of its steps"),
        ("train.top_p=0.9", "train.top_p: unknown setting"),
        ("train.gamma=-1", "train.gamma: should be greater than or equal to 0, not -1"),
        ("train.lr=.nan", "train.lr: should be a finite number"),
        ("train.steps=true", "train.steps: should be a valid integer"),
        ("train.group_size=1", "train.group_size: should be greater than or equal to 2"),
        ("train.method=ppo", "train.method: should be 'grpo', 'dapo', 'cispo', "),
        ("train.model=tny", "train.model: there is no model called 'tny'. Did you mean 'tiny'?"),
        ("runs.grpo.data=maze_test", "runs.grpo.data: 'maze_test' holds test mazes"),
        ("runs.my-run={}", "runs.my-run: 'my-run' is not a valid name"),
        ("data.My={file: f}", "data.My: 'My' is not a valid name"),
        ("runs.base={}", "runs.base: this name stands for a start model"),
        ("runs.grpo=3", "runs.grpo: should hold `key: value` settings"),
        ("seeds=[1, 1]", "seeds: 1 is listed twice"),
        ("data.x={}", "data.x: give file, or source"),
        ("data.x={file: f, reward: f.py}", "reward: must look like my_file.py:function"),
        ("data.x={file: f, threshold: 0.5}", "go with reward"),
        ("data.x={file: f, template: {tokenize: true}}", "not a template option"),
        ("data.deepscaler={}", "data.deepscaler.tokenizer: name a pretrained model"),
        ("models.tiny.warm_start.heads=4", "32 or more"),
        ("models.tiny.warm_start=null", "models.tiny: give source"),
        ("models.m={source: x, warm_start: {data: maze_train, steps: 5}}", "needs steps and lr"),
        ("models.m={source: x, warm_start: {data: maze_train, layers: 1}}", "do not go with"),
        ("train.data={maze_train: 0}", "train.data: maze_train's weight must be a number above 0"),
        ("train.data={maze_train: -1}", "above 0, not -1"),
        ("train.data={maze_train: 30%}", "above 0, not '30%'"),
        ("train.data={maze_train: true}", "above 0, not True"),
        ("train.data={maze_train: .nan}", "above 0, not nan"),
        ("train.data={maze_train, maze_test}", "above 0, not None"),
        ("train.data={maze_train: 1, maze_test: 1e-9}", "at least 1/1,000,000 of their sum"),
        ("train.data=[maze_train]", "names with weights as in {math: 3, puzzles: 1}"),
        ("train.data={maze_train: 1, maze_trian: 1}", "Did you mean 'maze_train'?"),
        ("train.data={maze_train: 1, maze_test: 1}", "kept out of training"),
        ("models.tiny.warm_start.column=reply", "mazes have no columns"),
        ("compare.k=[2048]", "compare.k: 2048 exceeds rollout.n, 1024"),
        ("compare.baseline=gpro", "Did you mean 'grpo'?"),
        ("extra.seeds.grpo-0={run: grpo, seed: 0}", "cover this job"),
        ("gamma=1", "gamma: unknown setting. Did you mean 'train.gamma'?"),
        ("extra.seeds=", "extra.seeds: is empty"),
        ("seeds.first=1", "'seeds' is a value, not a section"),
        ("train.lr", "--set takes KEY=VALUE"),
        ("seeds=[1", "not valid YAML"),
    ],
)
def test_a_mistake_is_reported_once_with_its_path(assignment, message):
    with pytest.raises(InputError, match=re.escape(message)) as failure:
        load(assignment)
    assert "\n" not in str(failure.value)


@pytest.mark.parametrize(
    ("assignments", "changed"),
    [
        (["runtime.device=cuda", "runtime.micro_batch_tokens=7", "runtime.dtype=bfloat16"], ""),
        (["train.gamma=2"], ""),  # every run overrides it
        (["train.clip_high=0.2", "train.mini_batch_prompts=32", "runs.fgrpo.gamma=1"], ""),
        (["grading.timeout=1"], ""),
        (["compare.alpha=0.01"], "compare"),
        (["runs.fgrpo.gamma=2"], "train@fgrpo-0 train@fgrpo-1 train@fgrpo-2"),
    ],
)
def test_a_spec_holds_only_what_changes_its_result(assignments, changed):
    before, after = specs(), specs(*assignments)
    assert [name for name in after if after[name] != before[name]] == changed.split()


def test_several_start_models_get_a_suffix():
    loaded = load("models.other.source=org/model", "runs.late={model: other}")
    assert loaded.run_names == ["base_tiny", "base_other", "grpo", "fgrpo", "late"]
    plan = Plan(loaded, MAZE.root)
    needed = plan.with_ancestors([plan.job("train", "late-1")])
    assert [job.name for job in needed] == ["prepare@maze_train", "start@other", "train@late-1"]


def test_an_unknown_task_is_refused_before_any_work():
    with pytest.raises(InputError, match=r"data\.x\.task: there is no task called 'mth'"):
        specs("data.x={file: f, task: mth}")


def test_an_output_of_the_workspace_cannot_be_a_source():
    with pytest.raises(InputError, match="is an output of this workspace"):
        specs("data.again.file=data/prepared/maze_test/prompts.parquet")


def test_deleting_an_extra_job_leaves_a_section_that_dvc_accepts(tmp_path):
    (path := tmp_path / "params.yaml").write_text("seeds: [0]\n")
    params_file.save(path, {"extra.seeds.a-7": {"run": "a", "seed": 7}})
    path.write_text(path.read_text().replace("a-7: {run: a, seed: 7}", ""))
    assert params_file.read_raw(path)["extra"] == {"seeds": {}}


def test_saving_changes_one_line_and_keeps_comments(tmp_path):
    path, original = tmp_path / "params.yaml", (MAZE.root / "params.yaml").read_text()
    path.write_text(original)
    params_file.save(path, {"runs.fgrpo.gamma": 2.0})
    assert path.read_text() == original.replace("{gamma: 1.0}", "{gamma: 2.0}")


def test_saving_through_an_alias_is_refused(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text(text := "runs:\n  a: &same {gamma: 1}\n  b: *same\n")
    with pytest.raises(InputError, match="alias"):
        params_file.save(path, {"runs.a.gamma": 2})
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: 1\na: 2\n", "line 2: not valid YAML: found duplicate key"),
        (b"a:\n\tb: 1\n", "line 2: not valid YAML"),
        ("a:\n  b:\xa01\n  c: 2\n".encode(), "Line 2 has a no-break space"),
        (b"", "must hold"),
        ("a: 1".encode("utf-16"), "Save it as UTF-8"),
        (b"a: 1\n# caf\xe9", "Save it as UTF-8"),
    ],
)
def test_a_broken_file_is_named(tmp_path, content, message):
    (tmp_path / "params.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        Workspace(tmp_path).params()


def test_a_command_with_more_seeds_can_be_repeated_once_it_has_listed_them():
    listed = "extra.seeds.grpo-7={run: grpo, seed: 7}"
    assert [p.seed for p in load(listed, "seeds=[7, 8]").policies_of("grpo")] == [7, 8]


@pytest.mark.parametrize(
    ("file", "cause"), [("~nobody_here/a.csv", "there is no"), ("a\0.csv", "not a valid path")]
)
def test_an_impossible_path_is_named(file, cause, tmp_path):
    params = load(f"data.mine={json.dumps({'file': file})}")
    with pytest.raises(InputError, match=cause):
        Plan(params, tmp_path)
