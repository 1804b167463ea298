"""The triton sampler under the interpreter, with all that a CUDA graph freezes really frozen."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from triton.runtime.interpreter import InterpretedFunction

from fgrpo.config.rollout import Sampling
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.lora import Adapters
from fgrpo.sampling.gpu import runner
from fgrpo.sampling.gpu.graphs import Graphs
from fgrpo.sampling.gpu.sampler import TritonSampler
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.sampling.torch_sampler import TorchSampler
from fgrpo.seeds import sample_seeds
from tiny_models import assert_same_samples, tokens, varied

NEEDS_THE_HOST = {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "is_nonzero"}


class Recording(TorchDispatchMode):
    """Keeps each operator with its very tensors and numbers. A replay runs none of our Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function.overloadpacket.__name__ not in NEEDS_THE_HOST, f"{function} waits"
        result = (call := partial(function, *args, **kwargs or {}))()
        if not function.is_view:
            self.calls.append((call, tree_leaves(result)))
        return result

    def replay(self):
        for call, outputs in self.calls:
            for kept, new in zip(outputs, tree_leaves(call()), strict=False):
                kept.copy_(new)


@pytest.fixture
def captures(monkeypatch):
    made, launch = [], InterpretedFunction.run

    def recorded_launch(*args, **options):
        made[-1].calls.append((partial(launch, *args, **options), []))
        with _disable_current_modes():
            launch(*args, **options)

    def capture(_, step):
        made.append(Recording())
        with monkeypatch.context() as patch, made[-1]:
            patch.setattr(InterpretedFunction, "run", recorded_launch)
            step()
        return made[-1].replay

    monkeypatch.setattr(Graphs, "capture", capture)
    monkeypatch.setattr(Graphs, "rows", lambda *_: 3)  # one more than are ever busy
    torch.use_deterministic_algorithms(True)  # which fills new memory with NaN
    yield made
    torch.use_deterministic_algorithms(False)


def sample_twice():
    """Between the turns, the cache moves and the adapters and a norm change."""
    module = varied("qwen2", num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=1)[1]
    Adapters(module, rank=2, alpha=2, seed=0)
    lm, sampler = LanguageModel(module), TritonSampler(module, [0], rows=2, most_pages=8)
    rng, sampling, old_caches = np.random.default_rng(0), Sampling(max_new_tokens=2), []
    for lengths in [(70, 1), (5,)]:
        requests = [SampleRequest(tokens(rng, n), sample_seeds(range(2), n)) for n in lengths]
        expected = TorchSampler(lm, [0], 8).sample(requests, sampling)
        assert_same_samples(sampler.sample(requests, sampling), expected)
        old_caches.append(sampler._cache.fill_(torch.nan))
        sampler.sleep()
        for parameter in [
            module.model.norm.weight,
            *(p for p in module.parameters() if p.requires_grad),
        ]:
            parameter.data.add_(0.2 * torch.randn_like(parameter))


def test_one_graph_serves_new_prompts_weights_and_caches(captures):
    sample_twice()
    assert len(captures) == 1


def test_a_value_that_python_works_out_for_each_step_is_caught(captures, monkeypatch):
    """Without graphs, this slip would give the right samples."""
    draw = runner.draw

    def with_copied_seeds(logits, seeds, *rest):
        with _disable_current_modes():
            seeds = seeds.clone()
        return draw(logits, seeds, *rest)

    monkeypatch.setattr(runner, "draw", with_copied_seeds)
    with pytest.raises(AssertionError):
        sample_twice()
