"""What the update does for a GPU's sake, as far as a machine without one can show it."""

import numpy as np
import pytest
import torch

from absent_gpu import Calls, absent_gpu
from fgrpo.config.runtime import Runtime
from fgrpo.errors import RestartRanks
from fgrpo.jobs.specs.job import Job
from fgrpo.model import compiling, packing
from fgrpo.model.attention import Rule
from fgrpo.model.kv_cache import SharedCache
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.lora import Adapters
from fgrpo.model.scoring import response_logprobs
from fgrpo.model.sequences import Episode
from fgrpo.model.shape import Shape
from fgrpo.model.sharding import allow_recomputing
from fgrpo.model.varlen import Varlen
from fgrpo.ranks import ALONE, Ranks
from fgrpo.train.footprint import Footprint
from fgrpo.train.loss import Loss
from fgrpo.train.optimizer import Optimizer
from fgrpo.train.passes import PassPlanner, repays_compiling
from fgrpo.train.update import MiniBatch
from groups import make_groups, settings, take_step
from tiny_models import VOCAB, Notes, tiny, tokens

SMALL = Shape(28, 1536, 8960, 12, 2, 128, 151_936, tied=True)
LARGE = Shape(28, 3584, 18944, 28, 4, 128, 152_064)


def gradient(lm):
    return torch.cat([p.grad.flatten() for p in lm.module.parameters() if p.requires_grad])


def test_variable_length_attention_aligns_its_mask_to_the_end_of_the_keys():
    torch.manual_seed(0)
    q, (k, v) = torch.randn(6, 4, 8), torch.randn(2, 12, 2, 8)
    found = Varlen([2, 4], [8, 4], q.device).attend(q, k, v, Rule(0.5))
    for query, keys in enumerate([(0, 7), (0, 8), (8, 9), (8, 10), (8, 11), (8, 12)]):
        for head in range(4):
            weights = (0.5 * k[slice(*keys), head // 2] @ q[query, head]).softmax(0)
            torch.testing.assert_close(found[query, head], weights @ v[slice(*keys), head // 2])


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
@pytest.mark.parametrize("aggregation", ["token_mean", "sequence_mean"])
def test_no_pass_reads_a_value_from_the_device(aggregation, architecture, monkeypatch):
    """A tensor on the meta device has no values, so reading one raises."""
    monkeypatch.setattr(packing, "MASK_UP_TO", 0)
    lm = tiny(architecture, num_hidden_layers=1)[0]
    lm.module.to("meta")
    monkeypatch.setattr(lm, "autocast", torch.enable_grad)
    options = {"kl_penalty": 0.1, "entropy_bonus": 0.1, "importance_cap": 2.0, "dual_clip": 3.0}
    rows = [(e._replace(sampled_logp=-e.response.astype("f4")), a) for e, a in make_groups()[0]]
    train = settings(aggregation=aggregation, **options)
    mini = MiniBatch(Loss(lm, train, reference=lambda e: response_logprobs(lm, e, 0.7)), [rows])
    mini.backward(1000)
    assert all(p.grad.is_meta for p in lm.module.parameters())


@pytest.fixture
def lm(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    lm = LanguageModel(tiny("qwen3", tie_word_embeddings=False)[1], torch.bfloat16)
    with absent_gpu():
        for part in lm.module.modules():
            for store in (part._parameters, part._buffers):
                store |= {
                    k: torch.empty(v.shape, device="cuda")
                    for k, v in store.items()
                    if v is not None
                }
        yield lm


def test_on_a_gpu_each_layer_makes_one_flash_call_in_bfloat16(lm):
    row = packing.Packed([e for group in make_groups() for e, _ in group], lm.device)
    with Calls() as calls:
        lm.hidden_states(row.ids, row.positions, row.layout, row.responses)
    assert calls.dtypes["_flash_attention_forward"] == [{torch.bfloat16}] * 2


def test_on_a_gpu_the_torch_sampler_caches_bfloat16_and_scores_in_float32(lm):
    cache = SharedCache([3], 1, 4, lm.device)
    ids = torch.zeros(3, dtype=torch.long, device="cuda")
    lm.hidden_states(ids, cache.prompt_positions, cache.prefilling)
    with Calls() as calls:
        lm.hidden_states(ids[:1], ids[:1], cache.decoding)
    assert calls.dtypes["bmm"] == [{torch.float32}, {torch.bfloat16}] * 4
    assert {x.dtype for pair in cache._rows.values() for x in pair} == {torch.bfloat16}


@pytest.mark.full
@pytest.mark.parametrize(
    ("architecture", "lora", "backend"),
    [("qwen3", False, "inductor"), ("qwen2", True, "aot_eager"), ("olmo2", False, "aot_eager")],
)
def test_compiled_passes_give_the_same_gradient_and_compile_once(
    architecture, lora, backend, monkeypatch
):
    monkeypatch.setattr(compiling, "BACKEND", backend)
    monkeypatch.setattr(packing, "MASK_UP_TO", 0)
    compiling.compiled.cache_clear()
    torch.compiler.reset()
    eager, fast = (tiny(architecture, num_hidden_layers=4)[1] for _ in range(2))
    for module in (eager, fast) if lora else ():
        Adapters(module, 2, 4.0, seed=0)
    eager, fast = LanguageModel(eager), LanguageModel(fast)
    allow_recomputing(fast)
    fast.compiles, fast.logits_at_once = True, 23 * VOCAB
    MiniBatch(Loss(fast, settings()), make_groups()).backward(10_000)

    lone = [[(Episode(*(tokens(np.random.default_rng(0), n) for n in (1, 1))), 1.0)]]
    for groups, budget in [(make_groups((9, 4, 30), 40), 90), (make_groups(), 1), (lone, 5)]:
        fast.recompute_above = 0 if fast.recompute_above else np.inf
        for lm in (eager, fast):
            lm.module.zero_grad()
            with torch.compiler.set_stance("fail_on_recompile"):
                MiniBatch(Loss(lm, settings()), groups).backward(budget)
        assert (gradient(fast) - gradient(eager)).abs().max() < 2e-5 * gradient(eager).abs().max()


def planner(lm, folder, ranks=ALONE):
    job = Job(None, folder, folder, Runtime(micro_batch_tokens=200), Notes(), ranks=ranks)
    allow_recomputing(lm)
    found = PassPlanner(lm, job)
    found.plan(longest=16)
    return found, job.report.notes


def short_of_memory(lm, fits):
    """The failure comes in the backward pass, when a part of the gradient is in already."""

    def fail(_):
        raise torch.OutOfMemoryError

    def watch(_, __, states):
        if states.requires_grad and not fits(len(states)):
            states.register_hook(fail)

    lm.module.get_input_embeddings().register_forward_hook(watch)


def test_running_out_of_memory_retries_smaller_and_loses_nothing(tmp_path):
    (roomy, _), (tight, _), train = tiny(), tiny(), settings(mini_batch_prompts=2)
    short_of_memory(tight, lambda length: tight.recompute_above == 0 and length <= 16)
    passes, notes = planner(tight, tmp_path)
    figures = [
        take_step(lm, Optimizer(lm.module), make_groups(), train, 1e-3, how)
        for lm, how in ((roomy, 200), (tight, passes.retrying))
    ]
    assert figures[1] == pytest.approx(figures[0], rel=1e-4)
    for ours, theirs in zip(tight.module.parameters(), roomy.module.parameters(), strict=True):
        assert (ours - theirs).abs().mean() < 1e-6
    assert notes[0] == "Out of memory; going on with 100 tokens a pass."
    assert notes[-1] == "Out of memory; going on with activation checkpointing."
    passes.plan(longest=16)
    assert (passes.tokens, tight.recompute_above) == (16, 0)

    short_of_memory(tight, lambda length: False)
    with pytest.raises(torch.OutOfMemoryError):
        take_step(tight, Optimizer(tight.module), make_groups(), train, 1e-3, passes.retrying)


def test_ranks_start_again_with_smaller_passes(tmp_path):
    def work(tokens):
        raise torch.OutOfMemoryError

    with pytest.raises(RestartRanks, match="100 tokens a pass"):
        planner(tiny()[0], tmp_path, Ranks(1, 2))[0].retrying(work)
    assert planner(tiny()[0], tmp_path, Ranks(0, 2))[0].tokens == 100


def test_passes_follow_the_free_memory():
    def fit(free, shape=SMALL, **settings):
        return Footprint(shape, 2, False, 0).fit(Runtime(**settings), int(free))

    roomy, tight = fit(110e9), fit(12e9)
    assert 16_000 < roomy.tokens <= roomy.recompute_above
    assert tight.tokens > tight.recompute_above
    assert fit(12e9, micro_batch_tokens=512)[:2] == (512, tight.recompute_above)
    assert fit(12e9, activation_checkpointing=False)[:2] == (tight.recompute_above, np.inf)
    for free in np.geomspace(4e9, 2e11, 20):
        passes = fit(free, LARGE)
        assert Footprint(LARGE, 2, False, 0).pass_bytes(passes, passes.tokens) < free


def test_only_the_pass_with_a_long_response_is_recomputed():
    lm, rng, runs = tiny()[0], np.random.default_rng(0), []
    allow_recomputing(lm)
    lm.recompute_above = 50
    mlp = lm.module.model.layers[0].mlp
    mlp.register_forward_pre_hook(lambda _, inputs: runs.append(len(inputs[0])))
    groups = [[(Episode(tokens(rng, 1), tokens(rng, n)), 1.0)] for n in (30, 90, 40)]
    MiniBatch(Loss(lm, settings()), groups).backward(50)
    assert runs == [30, 90, 90, 40]


def test_nothing_is_compiled_after_the_first_updates(tmp_path, monkeypatch):
    graphs = []
    monkeypatch.setattr(compiling, "BACKEND", lambda graph, _: graphs.append(graph) or graph)
    compiling.compiled.cache_clear()
    torch.compiler.reset()
    lm = tiny()[0]
    passes = PassPlanner(lm, Job(None, tmp_path, tmp_path, Runtime(), Notes()), compile_it=True)

    def compiled_after_a_step(**options):
        passes.plan(longest=16)
        take_step(lm, Optimizer(lm.module), make_groups(), settings(**options), 0, passes.retrying)
        return len(graphs)

    early = [compiled_after_a_step() for _ in range(3)]
    # These need the blocks without gradients, and a log-softmax with entropy.
    assert early == [compiled_after_a_step(mini_batch_prompts=1, entropy_bonus=0.1)] * 3 != [0] * 3
    compiling.compiled.cache_clear()


def test_only_a_long_job_is_compiled():
    train = settings(prompts=32, max_new_tokens=1024)
    assert [repays_compiling(SMALL, train, steps, 1) for steps in (5, 100)] == [False, True]
