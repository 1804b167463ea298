"""Which sampler a job gets, and what happens when it does not work."""

import json
import sys
from dataclasses import replace
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest
import torch

from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError, JobError
from fgrpo.model.devices import choose_device
from fgrpo.ranks import Ranks
from fgrpo.sampling import registry
from fgrpo.sampling.gpu import forward
from fgrpo.sampling.registry import candidates, keeping_engines, open_sampler
from fgrpo.sampling.vllm_options import engine_options
from fgrpo.sampling.workload import Workload
from model_folders import save_model
from tiny_models import Notes

MAZE = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4, "vocab_size": 8}
SMALL = {"hidden_size": 1536, "intermediate_size": 8960, "num_hidden_layers": 28}
LARGE = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28}


class OnGpu(Workload):
    on_gpu = True


def work(folder, kind=Workload, limit=512, samples=10**5, **runtime):
    return kind(folder, Runtime(**runtime), Notes(), Sampling(max_new_tokens=limit), samples)


@pytest.mark.parametrize(
    ("config", "options", "expected"),
    [
        (MAZE, {}, "triton torch"),
        (MAZE | {"model_type": "mixtral"}, {}, "torch"),
        (MAZE, {"vllm": {"tensor_parallel_size": 2}}, "triton torch"),
        (SMALL, {"limit": 8192}, "triton vllm torch"),
        (SMALL, {"vllm": {"tensor_parallel_size": 2}}, "vllm triton torch"),
        (SMALL | {"model_type": "gemma2"}, {}, "triton vllm torch"),
        (SMALL | {"model_type": "mixtral"}, {}, "vllm torch"),
        (SMALL | {"model_type": "qwen3_5_text"}, {"samples": 8}, "torch"),
        (LARGE, {}, "triton vllm torch"),
        (LARGE, {"limit": 4096}, "vllm triton torch"),
        (LARGE, {"limit": 4096, "samples": 64}, "triton vllm torch"),
        (LARGE, {"limit": 4096, "sampler": "triton"}, "triton"),
    ],
)
def test_auto_goes_by_model_and_work(config, options, expected, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(__spec__=ModuleSpec("vllm", None)))
    config = {"model_type": "qwen2", "num_attention_heads": 4, "vocab_size": 150_000} | config
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert candidates(work(tmp_path, OnGpu, **options).demand) == expected.split()
    assert candidates(work(tmp_path, **options).demand) == [options.get("sampler", "torch")]


def wrong_gate(x):
    return 30 * x[:, : x.shape[1] // 2].contiguous()


def unbuildable_gate(x):
    raise RuntimeError("Failed to find C compiler")


@pytest.mark.parametrize(
    ("gate", "cause"),
    [(wrong_gate, "nats a token from the stock"), (unbuildable_gate, "C compiler")],
)
def test_a_bad_kernel_is_passed_over_by_auto_and_fails_when_named(
    gate, cause, tmp_path, monkeypatch
):
    monkeypatch.setattr(forward, "silu_gate", gate)
    with pytest.raises(JobError, match=f"triton sampler cannot run: .*{cause}"):
        open_sampler(work(save_model(tmp_path), sampler="triton"))
    auto = work(tmp_path, OnGpu)
    assert open_sampler(auto).sampler.describe()["sampler"] == "shared_prompt"
    (note,) = auto.report.notes
    assert cause in note
    assert note.endswith("Using the torch sampler.")


class OtherRankFails(Ranks):
    def gather(self, value):
        self.group.append(value)
        return (
            [value, "The triton sampler cannot run: no C compiler"]
            if len(self.group) == 2
            else [value] * 2
        )


def test_a_rank_whose_sampler_works_falls_back_with_one_whose_sampler_does_not(tmp_path):
    auto = replace(work(save_model(tmp_path), OnGpu), ranks=OtherRankFails(0, 2, []))
    assert open_sampler(auto).sampler.describe()["sampler"] == "shared_prompt"
    assert "no C compiler" in auto.report.notes[0]


def test_a_named_sampler_says_what_it_lacks(tmp_path, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET")
    with pytest.raises(InputError, match="needs a GPU, or TRITON_INTERPRET=1"):
        open_sampler(work(save_model(tmp_path), sampler="triton"))
    ranks = replace(work(tmp_path, vllm={"pipeline_parallel_size": 2}), ranks=Ranks(0, 2))
    with pytest.raises(InputError, match="does not run pipeline parallelism"):
        engine_options(ranks)


def test_a_gpu_that_torch_cannot_start_is_not_passed_over(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(InputError, match="driver is probably too old"):
        choose_device(Runtime())
    assert choose_device(Runtime(device="cpu")).type == "cpu"


def test_a_worker_keeps_an_engine_while_the_weights_stay_the_same(tmp_path):
    one, other = (work(save_model(tmp_path / name)) for name in "ab")
    with keeping_engines():
        first = open_sampler(one).sampler
        assert open_sampler(replace(one, samples=5)).sampler is first
        assert open_sampler(other).sampler is not first
        kept = open_sampler(other).sampler
        save_model(other.folder)
        assert open_sampler(other).sampler is not kept
    assert registry._kept is None
