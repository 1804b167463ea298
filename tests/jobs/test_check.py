import json
import re
import shutil
import sys

import pytest
import torch
import typer
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM
from typer.testing import CliRunner

from commands import call, edit, fgrpo
from fgrpo.config.runtime import Runtime
from fgrpo.config.train import Train
from fgrpo.errors import InputError
from fgrpo.jobs.check import gpu
from fgrpo.jobs.check.facts import SHAPES, Facts
from fgrpo.jobs.check.machine import survey
from fgrpo.jobs.check.memory import ModelJob
from fgrpo.jobs.check.review import Estimate, check_disk, check_memory
from fgrpo.jobs.driver import Driver
from fgrpo.jobs.specs.job import Job
from fgrpo.jobs.workspace import Workspace, create_workspace
from fgrpo.model.shape import read_shape
from fgrpo.sampling.torch_sampler import TorchSampler
from fgrpo.train.learner import Learner
from fgrpo_cli.commands.check import check
from model_folders import save_model
from tiny_models import Notes

CPU = Runtime(device="cpu")
ENDLESS = {"train.steps": 10**6, "train.checkpoint_steps": 10**6, "train.prompts": 100}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"), context=256)


@pytest.fixture
def lab(model, tmp_path, monkeypatch):
    create_workspace(Workspace(tmp_path), "small-llm")
    shutil.copytree(model, tmp_path / "tiny")
    # 3 tokens of template and 1 of system prompt make the longer prompt 24 tokens.
    (tmp_path / "sums.csv").write_text(f"problem,answer\nshort,1\n{'word ' * 20},2\n")
    data = {"file": "sums.csv", "system_prompt": "Go"}
    settings = {"data": {"sums_train": data, "sums_test": dict(data)}, "runtime.device": "cpu"}
    edit(tmp_path, settings | {"models.smol.source": "tiny"})
    monkeypatch.chdir(tmp_path)
    return tmp_path


def invoke(*args):
    app = typer.Typer()
    app.command()(check)
    result = CliRunner().invoke(app, list(map(str, args)))
    assert result.exception is None or isinstance(result.exception, InputError), result.exc_info
    return result


def checked(*assignments):
    result = invoke("--format", "json", *(part for one in assignments for part in ("--set", one)))
    found = json.loads(result.stdout)
    errors = [f"{f['subject']}: {f['text']}" for f in found["findings"] if f["level"] == "error"]
    assert bool(errors) == bool(result.exception)
    return {row["job"]: row for row in found["rows"]}, "\n".join(errors)


def test_a_sound_workspace_passes_with_its_samples_counted(lab):
    rows, errors = checked()
    assert not errors
    assert (rows["train@grpo-0"]["samples"], rows["train@grpo-0"]["tokens"]) == (640, 640 * 16)
    assert rows["rollout@base-smol-sums_test"]["samples"] == 2 * 32
    assert "rollout × 3" in invoke().stdout


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "bert"}, "is an encoder (bert)"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "is an encoder ("),
        ({"model_type": "bart"}, "is an encoder-decoder (bart)"),
        ({"model_type": "qwen3_vl"}, "no causal language model"),
        ({"quantization_config": {"quant_method": "fp8"}}, "evaluated, but not trained"),
        (None, "evaluated, but not trained"),
    ],
)
def test_what_cannot_be_trained_is_refused(lab, config, cause):
    if config:
        path = lab / "tiny/config.json"
        own = {} if "model_type" in config else json.loads(path.read_bytes())
        path.write_text(json.dumps(own | config))
    else:  # some quantizers leave the config as it is
        path = lab / "tiny/model.safetensors"
        save_file({n: t.to(torch.float8_e4m3fn) for n, t in load_file(path).items()}, path)
    assert cause in checked()[1]
    with pytest.raises(InputError, match=re.escape(cause)):
        make_learner(lab / "tiny")


def test_a_quantized_model_is_refused_before_any_job_and_only_for_training(lab):
    config = json.loads((path := lab / "tiny/config.json").read_bytes())
    path.write_text(json.dumps(config | {"quantization_config": {"quant_method": "awq"}}))
    driver = Driver(Workspace(lab), {})
    assert not Facts(driver.plan).untrainable([driver.plan.job("rollout", "base-smol-sums_test")])
    with pytest.raises(InputError, match="evaluated, but not trained"):
        driver.run_all()
    assert not (lab / "artifacts/manifests").exists()


def test_a_login_node_estimates_for_the_clusters_gpus(lab):
    def memory(*assignments):
        return checked(*assignments)[0]["train@grpo-0"]["memory"]

    on_a_cluster = memory("runtime.device=auto", "runtime.slurm.partition=gpu")
    assert on_a_cluster == memory("runtime.device=cuda") != memory()


@pytest.mark.parametrize(("section", "job"), [("train", "train@"), ("rollout", "rollout@")])
def test_the_context_is_held_to_the_token(lab, section, job):
    assert not checked(f"{section}.max_new_tokens=232")[1]
    errors = checked(f"{section}.max_new_tokens=233")[1]
    assert errors.startswith(job)
    assert "a prompt of 24 tokens" in errors


def test_prompts_that_prepare_will_drop_do_not_count(lab):
    assert not checked("train.max_new_tokens=240", "data.sums_train.max_prompt_tokens=10")[1]


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("tiny/model.safetensors", None, "has no model.safetensors"),
        ("tiny/model.safetensors", slice(-9), "cut short"),
        ("tiny/chat_template.jinja", None, "no chat template"),
        ("tiny/config.json", b"[]", "JSON object"),
        ("tiny/config.json", slice(9), "does not read as JSON"),
        ("sums.csv", b"left,right\n1,2\n", "data.sums_train"),
    ],
)
def test_damaged_inputs_are_named(lab, file, content, cause):
    path = lab / file
    if content is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[content] if isinstance(content, slice) else content)
    assert cause in checked()[1]


def test_what_is_not_here_is_left_unknown_and_is_no_error(lab):
    rows, errors = checked("models.smol.source=nobody/model", "data.sums_test={source: no/data}")
    assert not errors
    assert rows["train@grpo-0"]["memory"] is None
    assert rows["rollout@grpo-0-sums_test"]["samples"] is None


def test_devices_that_are_not_here_are_refused(lab):
    assert "more GPUs" in checked("runtime.device=cuda:99")[1]


def test_only_what_cannot_fit_is_an_error():
    machine = survey(CPU)
    room = machine.memory

    def levels(findings):
        return [finding.level for finding in findings]

    def job(name="a", memory=0, disk=0, **least):
        return Estimate(name, 0, 0, memory, disk, **least)

    assert levels(check_memory([job(memory=room)], machine)) == []
    assert levels(check_memory([job(memory=room + 1, least_memory=room)], machine)) == ["warning"]
    assert levels(check_memory([job(least_memory=room + 1)], machine)) == ["error"]
    two = [job(name, disk=20, least_disk=10) for name in "ab"]
    found = [levels(check_disk(two, {"a": 0, "b": 0}, free)) for free in (9, 10, 39, 40)]
    assert found == [["error"], ["warning"], ["warning"], ["ok"]]
    assert levels(check_disk(two, {"a": 5, "b": 5}, 5)) == ["warning"]


@pytest.mark.parametrize(
    ("name", "architecture", "billions"),
    [
        ("Qwen/Qwen2.5-7B", "qwen2", 7.61),
        ("Qwen/Qwen3-4B-Base", "qwen3", 4.02),
        ("meta-llama/Llama-3.2-3B-Instruct", "llama", 3.21),
    ],
)
def test_published_shapes_give_the_parameters_that_transformers_builds(
    name, architecture, billions
):
    shape = SHAPES[name]
    config = AutoConfig.for_model(
        architecture,
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        intermediate_size=shape.mlp,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        head_dim=shape.head_size,
        vocab_size=shape.vocabulary,
        tie_word_embeddings=shape.tied,
    )
    with torch.device("meta"):
        built = AutoModelForCausalLM.from_config(config).num_parameters()
    assert shape.parameters == pytest.approx(built, rel=1e-4)
    assert built == pytest.approx(billions * 1e9, rel=2e-3)


def make_learner(model, **settings):
    train = Train(model="m", data="d", **settings)
    return train, Learner(model, train, 0, Job(None, model, model, CPU, Notes()))


@pytest.mark.parametrize("rank", [None, pytest.param(4, marks=pytest.mark.full)])
def test_the_least_memory_is_what_the_trainer_holds(model, rank):
    train, learner = make_learner(model, lora_rank=rank)
    tensors = [*learner.lm.module.parameters(), *learner.optimizer.tensors().values()]
    held = sum({tensor.data_ptr(): tensor.nbytes for tensor in tensors}.values())
    gradients = sum(p.nbytes for p in learner.optimizer.parameters.values())
    shape = read_shape(model)
    assert ModelJob(shape, model, survey(CPU), 8, 8, 1, 2, train).memory().least == held + gradients
    assert shape.parameters == sum(
        t.numel() for t in load_file(model / "model.safetensors").values()
    )


def test_the_gpu_checks_run_on_a_cpu_and_say_what_they_left_out(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke("--gpu", "--model", model, "--set", "runtime.device=cpu", "--format", "json")
    rows = {row["check"]: row for row in json.loads(result.stdout)["rows"]}
    assert {name: row["status"] for name, row in rows.items()} == {
        "bfloat16": "passed",
        "sampling": "measured",
        "sleep": "not run",
        "weight update": "passed",
        "training": "measured",
        "peak memory": "not run",
    }
    assert rows["weight update"]["value"] < 1e-5 < rows["bfloat16"]["value"]
    assert "no GPU" in str(invoke("--gpu", "--set", "runtime.device=cuda:99").exception)
    assert "goes with --gpu" in str(invoke("--model", model).exception)


def test_a_sampler_that_keeps_its_old_weights_fails_the_check(model):
    (_, learner), (_, other) = make_learner(model), make_learner(model)
    learner.engine = other.engine
    other.engine.sampler.load_weights = lambda weights: None
    assert isinstance(other.engine.sampler, TorchSampler)
    assert gpu._weight_update(learner, gpu._prompts(other.engine), CPU).status == "failed"


@pytest.mark.full
def test_long_work_is_checked_on_both_routes_and_short_work_is_not(lab):
    edit(lab, ENDLESS | {"rollout.max_new_tokens": 233})
    stopped = call("dvc", "repro", cwd=lab, status=255)
    assert "failed to reproduce 'plan_train'" in stopped.stderr
    assert "train@grpo-0" in stopped.stderr
    assert "exceed the context of 256" in stopped.stderr
    refused = fgrpo("eval", "grpo", cwd=lab, status=2)
    assert "memory a device" in refused.stderr
    assert "exceed the context of 256" in refused.stderr
    assert not refused.stdout
    assert not any(lab.glob(".work/train/*/*/scratch"))
    assert not any(job.startswith(("prepare", "start")) for job in checked()[0])

    edit(lab, {"train.steps": 20})
    code = (
        "import sys; from fgrpo_cli.commands.plan import plan; plan('train'); print(*sys.modules)"
    )
    loaded = call(sys.executable, "-c", code, cwd=lab).stdout.split()
    assert not {"torch", "transformers", "dvc"} & set(loaded)

    (lab / "data/prepared/sums_test/prompts.parquet").write_text("damaged")
    assert "prepare@sums_test" in checked()[0]
