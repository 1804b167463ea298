"""The fast training path against a plain padded one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fgrpo.grading.verdict import Verdict
from fgrpo.model import linear, packing, scoring
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.sequences import Episode, by_prompt, micro_batches
from fgrpo.model.sharding import allow_recomputing
from fgrpo.objective.aggregation import Totals
from fgrpo.sampling.sampler import Samples
from fgrpo.train.collect import Batch
from fgrpo.train.loss import FIGURES, Loss
from fgrpo.train.optimizer import Optimizer
from fgrpo.train.update import MiniBatch
from groups import make_groups, old_logprobs, settings, take_step
from tiny_models import VOCAB, count_tokens, plain_logprobs, tiny, tokens

CLIPS = {"grpo": (0.8, 1.2), "dapo": (0.8, 1.28), "cispo": (0.0, 6.0), "gspo": (0.9997, 1.0004)}


def plain_loss(stock, groups, old, train):
    episodes, advantages = zip(*(row for group in groups for row in group), strict=True)
    values = []
    for logp, before, a in zip(plain_logprobs(stock, episodes, 0.7), old, advantages, strict=True):
        ratio = (logp - before).exp()
        if train.method == "gspo":
            ratio = (logp - before).mean().exp().expand_as(logp)
        held = ratio.clamp(*CLIPS.get(train.method, CLIPS["grpo"]))
        cispo = train.method == "cispo"
        values.append(held.detach() * a * logp if cispo else torch.min(ratio * a, held * a))
    if train.resolved().aggregation == "token_mean":
        return -torch.cat(values).mean()
    return -torch.stack([value.mean() for value in values]).mean()


def check_gradients(lm, stock, train, budget, groups, mini=None):
    mini = mini or MiniBatch(Loss(lm, train), groups)
    mini.record_old_policy(budget)
    old = old_logprobs(stock, groups)
    with torch.no_grad():  # move both models alike, so that ratios leave the clip range
        for ours, theirs in zip(lm.module.parameters(), stock.parameters(), strict=True):
            theirs.copy_(ours.add_(0.1 * torch.randn_like(ours)))

    mini.backward(budget)
    assert mini.sums[FIGURES.index("clipped")] > 0, (
        "no token was clipped, so clipping went untested"
    )
    plain_loss(stock, groups, old, train).backward()
    ours, theirs = (
        torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (lm.module, stock)
    )
    assert (ours - theirs).abs().max() < 2e-5 * theirs.abs().max()


@pytest.mark.parametrize("budget", [1, 17, 40, 10_000])
@pytest.mark.parametrize("aggregation", ["token_mean", "sequence_mean"])
@pytest.mark.parametrize("method", CLIPS)
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_for_each_method_and_split(architecture, method, aggregation, budget):
    lm, stock = tiny(architecture)
    assert lm.shares_prompt
    check_gradients(
        lm, stock, settings(method=method, aggregation=aggregation), budget, make_groups()
    )


@pytest.mark.parametrize("budget", [1, 17, 10_000])
@pytest.mark.parametrize("method", ["passk", "pkpo", "w_reinforce", "unlikeliness"])
def test_for_each_rival_from_its_rewards(method, budget):
    """Leaving out idle responses and merging copies, against a loss over all of them."""
    (lm, stock), train = tiny(), settings(method=method, gamma=0.5, group_size=4).resolved()
    groups = [[group[i][0] for i in (0, 1, 1, 2)] for group in make_groups()]
    responses = [episode.response for group in groups for episode in group]
    logp = [[-1 / len(response)] * len(response) for response in responses]
    verdicts = [Verdict(int(c), c == "1") for c in "0110" + "1000" + "1111" + "0000"]
    samples, prompts = Samples.of(responses, [True] * 16, logp), [g[0].prompt for g in groups]
    batch = Batch(train, [None] * 4, prompts, samples, [], verdicts, (0, 1))
    every = replace(batch, train=train.model_copy(update={"entropy_bonus": 1.0})).groups().groups
    kept, totals = batch.groups()
    assert sum(map(len, kept)) < sum(map(len, every)) == 16
    mini = MiniBatch(Loss(lm, train), kept, totals=Totals(*np.sum(totals, 0).tolist()))
    check_gradients(lm, stock, train, budget, every, mini)


@pytest.mark.parametrize("longest", [7, packing.MASK_UP_TO + 1])
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "gemma"])
def test_for_each_architecture_and_layout(architecture, longest):
    lm, stock = tiny(architecture)
    assert lm.shares_prompt
    check_gradients(lm, stock, settings(), 10_000, make_groups(longest=longest))


@pytest.mark.parametrize("budget", [1, 40, 10_000])
def test_on_the_plain_path(budget):
    stock = tiny("gpt2")[1]
    lm = LanguageModel(tiny("gpt2")[1], share_prompt=False)
    check_gradients(lm, stock, settings(), budget, make_groups())


def test_with_activation_checkpointing():
    lm, stock = tiny()
    allow_recomputing(lm)
    lm.recompute_above = 0
    check_gradients(lm, stock, settings(), 10_000, make_groups())


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3", "gemma2"])
@pytest.mark.parametrize("processor", ["AVX2", "AVX512"])
def test_with_the_linear_layers_of_large_models(architecture, processor, monkeypatch):
    monkeypatch.setattr(linear, "_LARGE_WEIGHT", 1)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: processor)
    lm, stock = tiny(architecture)
    linear.install(lm.module)
    episodes = [episode for group in make_groups() for episode, _ in group]
    with torch.no_grad():
        found = scoring.response_logprobs(lm, episodes, 0.7)
    torch.testing.assert_close(found, torch.cat(old_logprobs(stock, make_groups())))
    check_gradients(lm, stock, settings(), 40, make_groups())


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "yarn", "factor": 4.0},
        {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    ],
)
def test_with_scaled_positions(rope):
    rope = rope | {"rope_theta": 100.0, "original_max_position_embeddings": 8}
    lm, stock = tiny(rope_parameters=rope, max_position_embeddings=32)
    assert lm.shares_prompt
    check_gradients(lm, stock, settings(), 10_000, make_groups())


def test_with_logits_in_chunks():
    lm, stock = tiny()
    lm.logits_at_once = 5 * VOCAB
    rows = []
    lm.module.lm_head.register_forward_hook(lambda _, __, logits: rows.append(len(logits)))
    check_gradients(lm, stock, settings(), 10_000, make_groups())
    assert max(rows) == 5


@pytest.mark.parametrize("method", ["grpo", "dapo", "cispo"])
def test_a_step_of_mini_batches_equals_a_plain_loop(method):
    lm, stock = tiny()
    groups, train = make_groups((5, 2, 9, 3, 4, 6)), settings(method=method, mini_batch_prompts=2)
    metrics = take_step(lm, Optimizer(lm.module, max_grad_norm=0.5), groups, train, 0.03, 30)

    adam = torch.optim.AdamW(stock.parameters(), lr=0.03, weight_decay=0.01)
    minis, norms = [groups[0:2], groups[2:4], groups[4:6]], []
    for mini, old in [(mini, old_logprobs(stock, mini)) for mini in minis]:
        adam.zero_grad()
        plain_loss(stock, mini, old, train).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(stock.parameters(), 0.5).item())
        adam.step()

    assert metrics["clip_fraction"] > 0
    assert min(norms) > 0.5
    assert metrics["grad_norm"] == pytest.approx(np.mean(norms), rel=1e-3)
    for ours, theirs in zip(lm.module.parameters(), stock.parameters(), strict=True):
        assert (ours - theirs).abs().mean() < 1e-5


def test_a_prompt_is_computed_once_and_an_idle_group_never():
    lm, _ = tiny()
    groups, seen, logit_rows = make_groups(), count_tokens(lm.module), []
    lm.module.lm_head.register_forward_hook(lambda _, __, logits: logit_rows.append(len(logits)))
    take_step(lm, Optimizer(lm.module), groups, settings(), 1e-3, 10_000)
    responses = sum(len(episode.response) for group in groups[:-1] for episode, _ in group)
    responses -= len(groups[0][-1][0].response)  # the repeat
    assert seen == [sum(len(group[0][0].prompt) - 1 for group in groups[:-1]) + responses]
    assert logit_rows == [responses]


@pytest.mark.parametrize(("rollouts", "length"), [(4, 600), (16, 100)])
@pytest.mark.parametrize("grow", ["rollouts", "length"])
def test_memory_kept_for_the_backward_pass_is_linear(rollouts, length, grow):
    def saved_bytes(rollouts, length):
        rng, storages = np.random.default_rng(0), {}
        prompt = tokens(rng, 20)

        def record(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        episodes = [Episode(prompt, tokens(rng, length)) for _ in range(rollouts)]
        with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
            scoring.response_logprobs(lm, episodes, 1.0)
        return sum(storages.values())

    lm, _ = tiny()
    larger = (4 * rollouts, length) if grow == "rollouts" else (rollouts, 4 * length)
    assert saved_bytes(*larger) < 4.1 * saved_bytes(rollouts, length)


@pytest.mark.parametrize("shared", [True, False])
def test_micro_batches_cover_everything_within_the_budget(shared):
    rng = np.random.default_rng(0)
    for budget in rng.integers(1, 80, 50):
        groups = make_groups(rng.integers(1, 20, 6))
        episodes = [episode for group in groups for episode, _ in group]
        parts = list(micro_batches(episodes, budget, shared))
        assert [i for part in parts for i in range(part.start, part.stop)] == list(range(25))
        for batch in (episodes[part] for part in parts):
            packed = sum(
                len(g[0].prompt) + sum(len(e.response) for e in g) for g in by_prompt(batch)
            )
            padded = len(batch) * max(len(e.prompt) + len(e.response) for e in batch)
            assert (packed if shared else padded) <= budget or len(batch) == 1


def test_mixed_precision_keeps_float32_weights_and_the_gradient_direction():
    gradients = []
    for dtype in (torch.float32, torch.bfloat16):
        lm = LanguageModel(tiny()[1], dtype)
        MiniBatch(Loss(lm, settings()), make_groups()).backward(10_000)
        gradients.append(torch.cat([p.grad.flatten() for p in lm.module.parameters()]))
    assert gradients[1].dtype == torch.float32
    assert not gradients[0].equal(gradients[1])
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99
