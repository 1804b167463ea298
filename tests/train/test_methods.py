"""The paper's controls and the other estimators, against plain arithmetic."""

import math

import numpy as np
import polars as pl
import pytest
import torch
from scipy.integrate import quad

from fgrpo.config.train import Train
from fgrpo.formats.problems import Problem
from fgrpo.grading.verdict import Verdict
from fgrpo.model import scoring
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.sharding import allow_recomputing
from fgrpo.objective.regularisers import matched_lr_factor
from fgrpo.sampling.sampler import Samples
from fgrpo.train.collect import Batch
from fgrpo.train.loss import Loss
from fgrpo.train.update import MiniBatch
from groups import make_groups, old_logprobs, settings
from job_runs import do, steps
from tiny_models import VOCAB, tiny


def advantages(correct, rewards=(0, 1), **options):
    """Of one group, whose i-th response has two tokens of log-probability -i."""
    tokens = [np.ones(2, dtype=np.int32)] * 4
    samples = Samples.of(tokens, [True] * 4, [[-i, -i] for i in range(4)])
    verdicts = [Verdict(rewards[c], bool(c)) for c in correct]
    # With an entropy bonus, the responses that have no advantage are kept too.
    train = Train(model="m", data="d", group_size=4, entropy_bonus=1.0, **options).resolved()
    batch = Batch(train, [Problem("p", [], "maze", "")], tokens[:1], samples, [], verdicts, rewards)
    return [advantage for _, advantage in batch.groups().groups[0]]


@pytest.mark.parametrize("gamma", [0.0, 2.0])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"method": "dr_grpo"}, [0.75, -0.25, -0.25, -0.25]),
        ({"method": "rloo"}, [1, -1 / 3, -1 / 3, -1 / 3]),
        ({"method": "maxrl"}, [3, -1, -1, -1]),
        ({"method": "maxrl", "rewards": (-1, 1)}, [3, -1, -1, -1]),
        ({"method": "cispo", "advantage": "rloo"}, [1, -1 / 3, -1 / 3, -1 / 3]),
        ({"method": "passk"}, [1, -1 / 3, -1 / 3, -1 / 3]),
        ({"method": "pkpo", "pass_k": 3}, [3, 0, 0, 0]),
        ({"method": "w_reinforce", "positive_weight": 0.5}, [0.5, -1, -1, -1]),
        ({"method": "unlikeliness", "rewards": (-1, 1)}, [1.5, -0.5, -0.5, -0.5]),
        ({"method": "gspo"}, [1.5, -0.5, -0.5, -0.5]),
        ({"ds_positive": 0.3, "ds_negative": 0.1}, [1.5, -0.6, -0.7, -0.8]),
    ],
)
def test_each_estimator_composes_with_the_focal_weight(options, expected, gamma):
    found = advantages([1, 0, 0, 0], gamma=gamma, **options)
    assert found == pytest.approx(0.75**gamma * np.array(expected), rel=1e-5)


def test_only_differential_smoothing_moves_a_uniform_group():
    for method in ("grpo", "dr_grpo", "rloo", "maxrl"):
        assert advantages([0] * 4, method=method) == advantages([1] * 4, method=method) == [0] * 4
    assert advantages([1] * 4, ds_positive=0.5) == [0, 0.5, 1, 1.5]


def test_unlikeliness_prefers_the_less_likely_of_two_correct_responses():
    kept = np.array([1 - 0.5 * 3 / 4, 0, 1 - 0.5 * 1 / 4, 0])
    found = advantages([1, 0, 1, 0], method="unlikeliness", rank_penalty=0.5)
    assert found == pytest.approx((kept - kept.mean()) / kept.std(ddof=1), rel=1e-5)


def test_an_estimators_settings_act_only_with_it():
    given = {"pass_k": 9, "positive_weight": 0.5, "rank_penalty": 0.5}
    assert settings(**given).resolved() == settings().resolved()
    assert settings(method="pkpo").resolved() == settings(method="pkpo", pass_k=4).resolved()
    with pytest.raises(ValueError, match="pass_k is 9, but group_size is only 8"):
        settings(advantage="passk", **given)


@pytest.mark.parametrize(("gamma", "factor"), [(0, 1), (0.5, 0.67906), (1, 0.5), (2, 0.3125)])
def test_the_matched_learning_rate(gamma, factor):
    def mean_advantage(g):
        return quad(lambda mu: (1 - mu) ** g * 2 * math.sqrt(mu * (1 - mu)), 0, 1)[0]

    assert matched_lr_factor(gamma) == pytest.approx(factor, abs=5e-6)
    assert matched_lr_factor(gamma) == pytest.approx(mean_advantage(gamma) / mean_advantage(0))


def distributions(model, episode):
    ids = torch.tensor([[*episode.prompt.tolist(), *episode.response.tolist()]])
    logits = model(ids).logits[0, len(episode.prompt) - 1 : -1] / 0.7
    return torch.distributions.Categorical(logits=logits)


@pytest.mark.parametrize("budget", [17, 10_000])
@pytest.mark.parametrize(
    "options",
    [
        {"entropy_bonus": 0.3},
        {"kl_penalty": 0.2},
        {"dual_clip": 1.1},
        {"importance_cap": 1.2},
        {"entropy_bonus": 0.3, "kl_penalty": 0.2, "dual_clip": 1.1, "importance_cap": 1.2},
    ],
)
def test_gradients_equal_a_plain_implementation(options, budget):
    (lm, stock), start, train = tiny(), tiny()[1], settings(**options)
    allow_recomputing(lm)
    lm.recompute_above, lm.logits_at_once = 0, 5 * VOCAB
    rows = [row for group in make_groups() for row in group]
    old = old_logprobs(stock, [rows])
    sampled = [logp + 0.3 * torch.randn_like(logp) for logp in old]
    rows = [
        (e._replace(sampled_logp=s.numpy()), a) for (e, a), s in zip(rows, sampled, strict=True)
    ]
    frozen = LanguageModel(tiny()[1])
    reference = train.kl_penalty and (lambda e: scoring.response_logprobs(frozen, e, 0.7))
    mini = MiniBatch(Loss(lm, train, reference=reference or None), [rows])
    mini.record_old_policy(budget)
    with torch.no_grad():
        for ours, theirs in zip(lm.module.parameters(), stock.parameters(), strict=True):
            theirs.copy_(ours.add_(0.03 * torch.randn_like(ours)))
    mini.backward(budget)

    values = []
    for (episode, a), before, sampler in zip(rows, old, sampled, strict=True):
        response, policy = torch.tensor(episode.response), distributions(stock, episode)
        ratio = (policy.log_prob(response) - before).exp()
        value = torch.min(ratio * a, ratio.clamp(0.8, 1.2) * a)
        if train.dual_clip and a < 0:
            value = value.clamp(min=1.1 * a)
        if train.importance_cap:
            value = value * (before - sampler).exp().clamp(max=1.2)
        q = (distributions(start, episode).log_prob(response) - policy.log_prob(response)).exp()
        values.append(
            value + train.entropy_bonus * policy.entropy() - train.kl_penalty * (q - 1 - q.log())
        )
    (-torch.cat(values).mean()).backward()
    ours, theirs = (
        torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (lm.module, stock)
    )
    assert (ours - theirs).abs().max() < 2e-5 * theirs.abs().max()


def test_a_run_logs_its_kl_and_lowers_its_learning_rate(lab):
    do(folder := lab(), "train@fgrpo-0", {"train.kl_penalty": 0.01, "train.match_gamma": 1.0})
    table = steps(folder)
    assert table["lr"].to_list() == pytest.approx([5e-5] * 3)
    assert 0 < table["kl"][0] < table["kl"][2]
    assert table["logprob_gap"].max() < 1e-5


def test_dynamic_sampling_refills_a_batch_or_says_that_it_could_not(lab):
    folder = lab()
    assert do(folder, "train@fgrpo-0", {"train.dynamic_sampling": 20}) == []
    groups = pl.read_parquet(folder / "artifacts/runs/fgrpo-0/groups.parquet")
    for _, step in groups.group_by("step"):
        mixed = step["correct"].is_between(1, 7)
        assert mixed[:-8].sum() < 8 <= mixed.sum()
    notes = do(folder, "train@fgrpo-0", {"train.dynamic_sampling": 2, "train.max_new_tokens": 2})
    assert "Step 1: only 0 of 24 groups have mixed rewards" in notes[0]
    assert "the reward never varies within a group in the first 3 steps" in notes[-1]
    assert "% of responses are cut off" in notes[-1]
