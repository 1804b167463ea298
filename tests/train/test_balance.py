"""How evenly eight ranks are loaded, simulated with the real planners on long-tailed lengths."""

import numpy as np
import pytest

from fgrpo.config.runtime import Runtime
from fgrpo.model.sequences import Episode, by_prompt, micro_batches
from fgrpo.model.shape import Shape
from fgrpo.sampling.dealing import dealt, run_length
from fgrpo.train.balance import balanced_passes
from fgrpo.train.footprint import Footprint

RANKS = 8
SMALL = Shape(28, 1536, 8960, 12, 2, 128, 151_936, tied=True)
LARGE = Shape(28, 3584, 18944, 28, 4, 128, 152_064)


def long_tailed(rng, problems, n, median, limit):
    """Problems differ in their typical length by more than a problem's responses do."""
    logs = rng.normal(np.log(median), 0.7, (problems, 1)) + rng.normal(0, 0.5, (problems, n))
    return np.exp(logs).clip(1, limit).astype(int)


def episodes_of(rng, lengths):
    prompts = [np.full(rng.integers(50, 300), i, np.int32) for i in range(len(lengths))]
    return [Episode(p, np.empty(n)) for p, own in zip(prompts, lengths, strict=True) for n in own]


def flop(episodes, shape, recompute_above):
    """Of a forward pass, and a third more where it is recomputed."""
    tokens = pairs = 0
    for group in by_prompt(episodes):
        prompt, lengths = len(group[0].prompt), np.array([len(e.response) for e in group])
        tokens += prompt + lengths.sum()
        pairs += prompt**2 / 2 + (lengths * (prompt + lengths / 2)).sum()
    linear = 2 * (shape.parameters - shape.embeddings + shape.vocabulary * shape.width) * tokens
    attention = 4 * shape.layers * shape.heads * shape.head_size * pairs
    return (linear + attention) * (4 / 3 if tokens > recompute_above else 1)


def update_idle(shape, free, problems, median, limit, plan):
    """The share of the ranks' time that is not spent on the work that one rank would do."""
    rng, useful, spent = np.random.default_rng(0), 0, 0
    passes = Footprint(shape, 2, True, shape.parameters, RANKS).fit(Runtime(), int(free))
    for _ in range(20):
        episodes = episodes_of(rng, long_tailed(rng, problems, 8, median, limit))

        def costs(parts, episodes=episodes):
            rows = ([episodes[i] for i in part] for part in parts)
            return np.array([flop(own, shape, passes.recompute_above) for own in rows])

        useful += costs(balanced_passes(episodes, passes.tokens, True, shape, 1)).sum()
        spent += RANKS * costs(plan(episodes, passes.tokens, shape)).reshape(-1, RANKS).max(1).sum()
    return 1 - useful / spent


def balanced(episodes, budget, shape):
    return balanced_passes(episodes, budget, True, shape, RANKS)


def in_turn(episodes, budget, shape):
    parts = [range(part.start, part.stop) for part in micro_batches(episodes, budget, True)]
    return parts + [[]] * (-len(parts) % RANKS)


UPDATES = {
    "7B on 80 GB": (LARGE, 55e9, 40, 1000, 8192),
    "7B on 40 GB": (LARGE, 14e9, 40, 1000, 8192),
    "1.5B on 80 GB": (SMALL, 75e9, 40, 1000, 8192),
    "1.5B, short": (SMALL, 75e9, 32, 350, 1024),
}


@pytest.mark.parametrize("case", UPDATES)
def test_ranks_idle_for_under_a_tenth_of_an_update(case):
    assert update_idle(*UPDATES[case], balanced) < 0.1 < update_idle(*UPDATES[case], in_turn)


def sampling_idle(problems, n, deal):
    """A rank's time goes with the tokens that it draws and the keys that those read."""
    rng, idle = np.random.default_rng(0), []
    for _ in range(20):
        lengths = long_tailed(rng, problems, n, 1000, 8192).ravel()
        costs = lengths * (1 + lengths / 4096)
        ranks = [costs[deal(len(costs), n, rank)].sum() for rank in range(RANKS)]
        assert sum(ranks) == pytest.approx(costs.sum())
        idle.append(1 - np.mean(ranks) / max(ranks))
    return np.mean(idle)


def like_cards(samples, n, rank):
    return dealt(samples, run_length([np.empty(150)], 8192, n), rank, RANKS)


def in_blocks(samples, n, rank):
    return np.array_split(np.arange(samples), RANKS)[rank]


@pytest.mark.parametrize(("problems", "n"), [(30, 1024), (500, 16), (256, 8)])
def test_ranks_idle_for_under_a_tenth_of_the_sampling(problems, n):
    assert sampling_idle(problems, n, like_cards) < 0.1 < sampling_idle(problems, n, in_blocks)


def test_a_long_prompt_with_short_responses_stays_on_one_rank():
    assert [run_length([np.empty(51)], limit, 8) for limit in (16, 40, 512)] == [8, 4, 1]


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_every_response_is_in_one_pass_within_the_budget(shared, seed):
    rng = np.random.default_rng(seed)
    episodes = episodes_of(rng, long_tailed(rng, rng.integers(1, 9), rng.integers(1, 9), 99, 999))
    budget, ranks = int(rng.choice([1, 400, 2000, 10**6])), int(rng.integers(2, 9))
    passes = balanced_passes(episodes, budget, shared, SMALL, ranks)
    assert len(passes) % ranks == 0
    assert sorted(row for rows in passes for row in rows) == list(range(len(episodes)))
    for rows in ([episodes[i] for i in rows] for rows in passes if len(rows) > 1):
        assert len(micro_batches(rows, budget, shared)) == 1
