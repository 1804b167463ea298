import pytest
from dvc.repo import Repo
from dvc.repo.reproduce import plan_repro

from commands import ACTIVE, call, edit, fgrpo, repro
from fgrpo import layout
from fgrpo.jobs.check.facts import LONG, Facts
from fgrpo.jobs.workspace import Workspace, create_workspace
from fgrpo.layout import PRESETS, preset_names
from fgrpo.objective.regularisers import matched_lr_factor
from fgrpo.tasks.registry import TASKS
from model_folders import save_model

MATH = ["aime24", "aime25", "amc23", "math500", "minerva", "olympiadbench"]
OUT_OF_DOMAIN = ["gpqa_diamond", "ifeval", "synlogic"]
# DVC takes seconds to read the hundreds of stages that these have.
LARGE = ("maze-methods", "paper", "paper-controls", "paper-gamma", "paper-group-size")


def plan_of(preset):
    return Workspace(PRESETS / preset).plan()


def trained(preset):
    jobs = plan_of(preset).jobs
    return {job.key.partition("-")[0]: job.train for job in jobs if job.stage == "train"}


def differences(run, baseline):
    return {key: value for key, value in run if value != getattr(baseline, key)}


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_plans_and_differs_where_it_says(preset):
    plan = plan_of(preset)
    assert plan.jobs[-1].name == "compare"
    runs = trained(preset)
    pairs = plan.params.compare.pairs or ({"fgrpo": "grpo"} if "fgrpo" in runs else {})
    for run, baseline in pairs.items():
        assert list(differences(runs[run], runs[baseline])) == ["gamma"]
        assert runs[baseline].gamma == 0


@pytest.mark.parametrize(
    "preset",
    [pytest.param(name, marks=[pytest.mark.full] * (name in LARGE)) for name in preset_names()],
)
def test_dvc_lists_the_planned_jobs(preset, tmp_path):
    create_workspace(Workspace(tmp_path), preset)
    with Repo(str(tmp_path)) as repo:
        stages = [stage for stage in repo.index.stages if not stage.name.startswith("plan")]
    listed = [(stage.deps[0].def_path, {out.def_path for out in stage.outs}) for stage in stages]
    planned = {job.path: {job.manifest, *job.outputs.values()} for job in plan_of(preset).jobs}
    assert dict(listed) == planned
    assert len(listed) == len(planned)


def test_the_paper_preset_is_the_papers_recipe():
    plan, runs = plan_of("paper"), trained("paper")
    params = plan.params
    assert {name: model.source for name, model in params.models.items()} == {
        "qwen25": "Qwen/Qwen2.5-7B",
        "qwen3": "Qwen/Qwen3-4B-Base",
        "llama": "meta-llama/Llama-3.2-3B-Instruct",
    }
    recipe = {
        **{"data": "deepscaler", "prompts": 256, "group_size": 8, "mini_batch_prompts": 64},
        **{"epochs": 10, "steps": None, "checkpoint_steps": None, "keep_checkpoints": None},
        **{"lr": 1e-6, "warmup_steps": 15, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.01},
        **{"max_grad_norm": 1, "temperature": 1, "aggregation": "token_mean", "advantage": "grpo"},
        **{"kl_penalty": 0, "entropy_bonus": 0, "dual_clip": None, "dynamic_sampling": None},
        **{"lora_rank": None, "eval_data": ["aime25"], "eval_steps": 25, "eval_samples": 64},
    }
    clips = {"grpo": (0.2, 0.2), "dapo": (0.2, 0.28), "cispo": (1, 5)}
    limits = {"qwen25": 8192, "qwen3": 4096, "llama": 8192}
    pairs = {f"{m}_f{method}": f"{m}_{method}" for m in limits for method in clips}
    assert set(runs) == {*pairs, *pairs.values()}
    for name, run in runs.items():
        model, method = name.split("_")
        assert run.model_dump(include=set(recipe)) == recipe
        assert (run.model, run.method) == (model, method.removeprefix("f"))
        assert (run.clip_range, run.max_new_tokens) == (clips[run.method], limits[model])
    gammas = dict.fromkeys(pairs, 0.5) | {"qwen25_fcispo": 1.0, "llama_fdapo": 1.0}
    assert {name: run.gamma for name, run in runs.items() if run.gamma} == gammas

    assert params.data["deepscaler"].max_prompt_tokens == 1024
    prompt = r"Please reason step by step, and put your final answer within \boxed{}."
    for name, data in params.data.items():
        assert data.system_prompt == "default"
        expected = None if name in ("ifeval", "synlogic") else prompt
        assert TASKS[data.task].system_prompt == expected
    assert TASKS["ifeval"].template == {"enable_thinking": False}
    assert params.benchmarks == MATH + OUT_OF_DOMAIN
    assert params.compare.averages == {"math": MATH, "out_of_domain": OUT_OF_DOMAIN}
    assert list(params.select.best_on) == MATH
    assert params.select.not_after == params.compare.pairs == pairs
    assert (params.compare.k, params.compare.m, params.compare.alpha) == ([1, 256], 256, 0.05)
    for job in plan.jobs:
        if job.stage == "rollout":
            (limit,) = (value for model, value in limits.items() if model in job.policy)
            settings = job.rollout.model_dump(exclude={"seed"})
            sampling = {"temperature": 1, "top_p": 1, "top_k": None, "max_new_tokens": limit}
            assert settings == sampling | {"n": 1024, "stop_after_correct": None}
    drift, simulation = params.drift["deepscaler"], params.simulate["paper"]
    assert (drift.prompts, drift.samples, drift.share) == (256, 800, 0.01)
    assert simulation.group_size == [2**i for i in range(1, 18)]
    assert (simulation.gamma, simulation.seeds, simulation.steps) == ([0, 1], 4, 1000)


def test_the_other_presets_change_only_what_they_study():
    baseline = trained("paper")["qwen25_grpo"]
    controls, sizes, gammas = (
        {name: differences(run, baseline) for name, run in trained(f"paper-{preset}").items()}
        for preset in ("controls", "group-size", "gamma")
    )
    assert set(controls.pop("ds_grpo")) == {"ds_positive", "ds_negative"}
    assert controls == {
        "grpo": {},
        "fgrpo": {"gamma": 0.5},
        "low_lr": {"match_gamma": 0.5},
        "entropy": {"entropy_bonus": 0.001},
        "kl": {"kl_penalty": 0.001},
    }
    assert matched_lr_factor(0.5) == pytest.approx(0.67906, abs=1e-5)
    assert list(sizes.values()) == [{}, {"gamma": 0.5}] + [
        {"group_size": n} for n in (2, 4, 16, 32)
    ]
    assert [run.get("gamma", 0) for run in gammas.values()] == [0, 0.5, 1, 2] * 3
    laptop, default = plan_of("maze-controls"), plan_of("maze")
    for job in default.jobs:
        if job.stage not in ("rare", "drift", "simulate", "compare"):
            assert laptop.job(job.stage, job.key) == job


def test_the_full_size_maze_is_the_papers():
    plan, runs = plan_of("paper-maze"), trained("paper-maze")
    facts = Facts(plan)
    assert (facts.count("maze_train"), facts.count("maze_test")) == (1_000_000, 256)
    assert len(facts.prompts("maze_test")[0].text.splitlines()) + 2 == 17
    start = plan.params.models["small"].warm_start
    assert (start.layers, start.width, start.mlp, start.heads) == (4, 256, 1024, 4)
    assert (start.steps, start.batch, start.lr) == (1500, 32, 5e-4)
    assert {(r.steps, r.prompts, r.mini_batch_prompts, r.lr) for r in runs.values()} == {
        (20_000, 256, 256, 1e-4)
    }
    assert {run.group_size for run in runs.values()} == {4, 8, 16, 32, 64, 128}


def test_the_paper_takes_about_fifty_million_evaluation_samples():
    plan = plan_of("paper")
    facts = Facts(plan)
    samples = sum(job.sample_count(facts).samples for job in plan.jobs if job.stage == "rollout")
    assert samples == pytest.approx(50e6, rel=0.15)


@pytest.mark.parametrize("preset", preset_names())
def test_only_the_laptop_presets_count_as_short(preset):
    plan = plan_of(preset)
    short = Facts(plan).effort(plan.jobs) < LONG
    assert short == (preset.startswith("maze") or preset in ("small-llm", "eval-only"))


@pytest.mark.full
def test_what_is_missing_is_named_by_init_and_stops_the_pipeline_at_once(tmp_path):
    env = {k: v for k, v in ACTIVE.items() if not k.startswith(("HF_", "HUGGING"))}
    env |= {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1"}
    commands = ("git clone https://github.com/MiniMax-AI/SynLogic", "hf auth login")
    said = fgrpo("init", "lab", "--preset", "paper-controls", cwd=tmp_path, env=env).stderr
    assert all(command in said for command in commands)
    folder = tmp_path / "lab"
    fgrpo("plan", cwd=folder, env=env)
    assert (folder / layout.spec("eval", "fgrpo-0-synlogic")).exists()

    stopped = call("dvc", "repro", cwd=folder, env=env, status=255)
    assert all(command in stopped.stderr for command in commands)
    assert "prepare" not in stopped.stdout

    # A command is stopped only by what its own jobs need.
    (folder / "sums.csv").write_text("problem,answer\nWhat is 1 + 1?,2\n")
    edit(folder, {"data.sums": {"file": "sums.csv"}})
    fgrpo("prepare", "sums", cwd=folder, env=env)
    refused = fgrpo("eval", "base", "--data", "synlogic", cwd=folder, env=env, status=2).stderr
    assert commands[0] in refused
    assert commands[1] not in refused


def stages_in_order(folder):
    with Repo(str(folder)) as repo:
        return [stage.name for stage in plan_repro(repo.index.graph, repo.index.stages)]


def test_dvc_reads_a_workspace_as_its_runs_and_seeds_come_and_go(tmp_path):
    create_workspace(Workspace(tmp_path), "eval-only")
    create_workspace(Workspace(tmp_path), "eval-only")
    assert not [name for name in stages_in_order(tmp_path) if name.startswith("train")]
    runs = {"z": {}, "a": {"start_from": "z"}}
    edit(tmp_path, {"train": {"model": "instruct", "data": "sums"}, "runs": runs, "seeds": [4]})
    Workspace(tmp_path).fill_in_defaults()
    assert (tmp_path / "dvc.yaml").read_text() == (PRESETS / "pipeline.yaml").read_text()
    trained = [name for name in stages_in_order(tmp_path) if name.startswith("train")]
    assert trained == ["train@z-4", "train@a-4"]


@pytest.mark.full
def test_a_model_is_evaluated_with_no_train_runs_or_seeds(tmp_path):
    create_workspace(Workspace(tmp_path), "maze")
    save_model(tmp_path / "model")
    (tmp_path / "sums.csv").write_text("problem,answer\na,1\nb,2\n")
    (tmp_path / "params.yaml").write_text(
        "data: {sums: {file: sums.csv}}\nmodels: {mine: {source: model}}\nbenchmarks: [sums]\n"
        "rollout: {n: 4, max_new_tokens: 2}\n"
    )
    assert "no run to train" in fgrpo("train", cwd=tmp_path, status=2).stderr
    fgrpo("run", cwd=tmp_path)
    assert (tmp_path / "artifacts/evals/base-mine-sums/counts.csv").exists()
    assert repro(tmp_path) == set()
