"""Groups of random episodes to train on."""

import numpy as np
import torch

from fgrpo.config.train import Train
from fgrpo.model.sequences import Episode
from fgrpo.train.loss import Loss
from fgrpo.train.update import StepGroups, update
from tiny_models import plain_logprobs, tokens


def settings(**options):
    return Train(model="m", data="d", temperature=0.7, **options)


def make_groups(prompt_lengths=(5, 1, 9, 3), longest=7):
    """Uneven lengths, token 0 (the pad) anywhere, a repeat, and a last group with no advantage."""
    rng = np.random.default_rng(0)
    groups = []
    for length in prompt_lengths:
        prompt = tokens(rng, length)
        lengths = [1, longest, *rng.integers(1, longest, 2)]
        groups.append([(Episode(prompt, tokens(rng, n)), float(rng.normal())) for n in lengths])
    groups[0].append(groups[0][1])
    groups[-1] = [(episode, 0.0) for episode, _ in groups[-1]]
    return groups


def old_logprobs(stock, groups):
    with torch.no_grad():
        return plain_logprobs(stock, [episode for group in groups for episode, _ in group], 0.7)


def take_step(lm, optimizer, groups, train, lr, passes):
    """`passes` is the tokens of a pass, or a planner's `retrying`."""
    run = passes if callable(passes) else lambda work: work(passes)
    return update(Loss(lm, train), optimizer, StepGroups(groups), lr, run)
