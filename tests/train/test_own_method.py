"""An estimator or a surrogate in the user's file."""

import re

import pytest
import torch

from commands import ROOT
from fgrpo.errors import InputError
from fgrpo.jobs.check.needs import missing
from fgrpo.jobs.specs import TrainSpec, read_spec
from fgrpo.jobs.workspace import Workspace
from fgrpo.train.loss import FIGURES, Loss
from fgrpo.train.own_method import load_own_method
from fgrpo.train.update import MiniBatch
from groups import make_groups, old_logprobs, settings
from job_runs import do, flat_weights, last_checkpoint, planned
from tiny_models import plain_logprobs, tiny

FILE = """
import torch

def dr_grpo(rewards):
    rewards -= rewards.mean(-1, keepdim=True)  # in place, which must not reach the focal weight
    return rewards

def from_the_rest(rewards, *, correct, lengths, mean_logp, step, reward_range, scale):
    assert step >= 1 and reward_range == (0, 1) and (lengths > 0).all() and (mean_logp <= 0).all()
    return scale * (correct.double() - correct.double().mean(-1, keepdim=True))

def plain(logp, old_logp, advantages):
    return (logp - old_logp).exp() * advantages

def coupled(logp, old_logp, advantages, clip_high, pull):
    "It mixes a response's tokens, and has a gradient where there is no advantage."
    ratio = (logp - old_logp).mean().exp()
    held = (ratio > 1 + clip_high).expand_as(logp)
    return ratio.clamp(max=1 + clip_high) * advantages - pull * logp * logp.softmax(0), held
"""


def load(folder, text=FILE, **options):
    (folder / "m.py").write_text(text)
    spec = TrainSpec(key="a-0", train=settings(**options), seed=0, judging=None, outputs={})
    return spec.train, load_own_method(spec, folder)


def test_dr_grpo_spelt_out_gives_the_built_in_weights_bit_for_bit(lab):
    def weights(own):
        (folder := lab()).joinpath("m.py").write_text(FILE)
        do(folder, "train@fgrpo-0", {f"runs.fgrpo.{name}": value for name, value in own.items()})
        return flat_weights(last_checkpoint(folder))

    built_in = weights({"method": "dr_grpo"})
    assert weights({"advantage": "m.py:dr_grpo"}).equal(built_in)
    assert weights({"advantage": "m.py:from_the_rest", "method_args": {"scale": 1}}).equal(built_in)
    other = weights({"method": "dr_grpo", "surrogate": "m.py:coupled", "method_args": {"pull": 1}})
    assert (other - built_in).abs().max() > 1e-4


@pytest.mark.parametrize("budget", [1, 17, 10_000])
def test_a_surrogates_gradient_survives_splitting_merging_and_idle_groups(budget, tmp_path):
    train, own = load(tmp_path, surrogate="m.py:coupled", method_args={"pull": 0.3}, clip_high=0.01)
    (lm, stock), groups = tiny(), make_groups()
    mini = MiniBatch(Loss(lm, train, own=own.surrogate), groups)
    mini.record_old_policy(budget)
    old = old_logprobs(stock, groups)
    with torch.no_grad():
        for ours, theirs in zip(lm.module.parameters(), stock.parameters(), strict=True):
            theirs.copy_(ours.add_(0.1 * torch.randn_like(ours)))
    mini.backward(budget)

    exec(FILE, theirs := {})
    episodes, advantages = zip(*(row for group in groups for row in group), strict=True)
    rows = zip(plain_logprobs(stock, episodes, 0.7), old, advantages, strict=True)
    values, held = zip(*(theirs["coupled"](*row, 0.01, 0.3) for row in rows), strict=True)
    (-torch.cat(values).mean()).backward()
    ours, plain = (
        torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (lm.module, stock)
    )
    assert (ours - plain).abs().max() < 2e-5 * plain.abs().max()
    assert mini.sums[FIGURES.index("clipped")] == torch.cat(held).sum() > 0


@pytest.mark.parametrize(
    ("setting", "function", "message"),
    [
        ("advantage", "lambda: 0", "must start with the arguments (rewards)"),
        ("advantage", "lambda r, beta: r", "asks for 'beta'. It can have correct, lengths"),
        ("advantage", "lambda r: r.mean(-1)", "shaped [3, 8] here, not [3]"),
        ("advantage", "lambda r: None", "not NoneType"),
        ("advantage", "lambda r: r / r.std(-1, keepdim=True)", "for the rewards [0.0, 0.0,"),
        ("advantage", "lambda r: r.meen()", "failed on line 2: AttributeError"),
        ("advantage", "lambda r: torch.rand_like(r)", "two results for one input"),
        ("surrogate", "lambda new, old: new", "arguments (logp, old_logp, advantages)"),
        ("surrogate", "lambda new, old, a: (new * a).sum()", "a value a token"),
        ("surrogate", "lambda new, old, a: -new * a", "looks like a loss"),
        ("surrogate", "lambda new, old, a: old * a", "has no gradient"),
        ("surrogate", "lambda new, old, a: new * a / a.abs()", "an advantage of 0"),
    ],
)
def test_a_faulty_function_is_refused_on_a_small_tensor(setting, function, message, tmp_path):
    with pytest.raises(InputError, match=f"train.{setting}: m.py:f .*{re.escape(message)}"):
        load(tmp_path, f"import torch\nf = {function}", **{setting: "m.py:f"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"advantage": "rlo"}, "Did you mean 'rloo'"),
        ({"advantage": "m.py"}, "must look like my_file.py:function"),
        ({"advantage": "m.py:dr_gpro"}, "Did you mean 'dr_grpo'"),
        ({"method": "passk", "method_args": {"k": 2}}, "is for your own"),
        ({"surrogate": "m.py:plain", "method_args": {"k": 2}}, "'k' is no argument of m.py:plain"),
        ({"advantage": "m.py:dr_grpo", "method_args": {"step": 2}}, "is given 'step' already"),
        ({"surrogate": "m.py:plain", "dual_clip": 3.0}, "clip in the function"),
    ],
)
def test_mistaken_settings_are_named(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, **options)


def test_the_guides_functions_pass_the_check(tmp_path):
    guide = (ROOT / "docs/guides/own-method.md").read_text()
    code = "".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL))
    named = {"advantage": "m.py:favour_unlikely", "surrogate": "m.py:soft_clip"}
    assert all(load(tmp_path, code, method_args={"bonus": 4}, **named)[1])


def test_the_file_is_tracked_by_content_and_tried_before_any_job(lab):
    (file := (folder := lab()) / "m.py").write_text(FILE)
    path = folder / planned(folder, "train@fgrpo-0", {"runs.fgrpo.advantage": "m.py:dr_grpo"})
    before, params = read_spec(path), Workspace(folder).params()
    assert missing(params, [before], folder) == []
    file.write_text(FILE.replace("    return rewards\n", "    return rewards[0]\n"))
    after = read_spec(folder / planned(folder, "train@fgrpo-0"))
    assert after.sources["m.py"] != before.sources["m.py"]
    (finding,) = missing(params, [after], folder)
    assert "runs.fgrpo: train.advantage: m.py:dr_grpo must return" in str(finding)
