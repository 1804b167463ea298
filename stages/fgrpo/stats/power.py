"""How likely another experiment is to show a change, from the noise in this one.

A change is shown if the test over problems finds it, and so does the test over seeds where that
applies. With one seed, this is the usual (z + z)² · variance / delta², with Student's t.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtr, stdtrit

from fgrpo.stats.result import Floats, SeedCounts, sampling_variance, scores

_QUANTILES = (np.arange(50) + 0.5) / 50


class Design(NamedTuple):
    problems: int
    samples: int
    seeds: int


class RunNoise(NamedTuple):
    """The variance of one seed's mean score."""

    seeds: int
    total: float
    """The variance between seeds. Beyond the two parts below, some are better on all problems."""
    checkpoint: float
    """Seeds differ in which problems they are good at."""
    sampling: float


class Noise(NamedTuple):
    design: Design
    """The sizes at which the variances were measured."""
    problems: float
    """The variance of the mean change that comes from problems truly changing differently."""
    runs: tuple[RunNoise, RunNoise]


def measure(
    baseline: Sequence[SeedCounts], run: Sequence[SeedCounts], k: int, paired: bool
) -> Noise:
    """Each side holds its benchmarks, whose unweighted mean is the score."""
    before, after = ([scores(counts, k) for counts in side] for side in (baseline, run))
    tables = list(zip(before, after, strict=True))
    sampling = [sum(sampling_variance(counts, k) for counts in side) for side in (baseline, run)]
    if paired:  # what a start model gives both runs cancels, so only the changes are noisy
        differences = _run_noise([b - a for a, b in tables], sum(sampling))
        runs = RunNoise(1, 0.0, 0.0, 0.0), differences
    else:
        runs = _run_noise(before, sampling[0]), _run_noise(after, sampling[1])
    changes = [b.mean(axis=0) - a.mean(axis=0) for a, b in tables]
    seen = sum(change.var(ddof=1) / len(change) for change in changes) / len(changes) ** 2
    explained = sum((noise.checkpoint + noise.sampling) / noise.seeds for noise in runs)
    design = Design(
        sum(map(len, changes)),
        min(seed.largest_k for side in (*baseline, *run) for seed in side),
        min((noise.seeds for noise in runs if noise.seeds > 1), default=1),
    )
    return Noise(design, max(0.0, float(seen - explained)), runs)


def power(noise: Noise, design: Design, delta: float, alpha: float, over_seeds: bool) -> float:
    """The chance of showing a true change of `delta` on new problems, samples and seeds."""
    scale = noise.design.problems / design.problems
    # A few seeds measure their own variance badly, so this is a mean over what it may truly be.
    known = sum(run.seeds - 1 for run in noise.runs)
    truly = known / chdtri(known, _QUANTILES[:, None]) if known else np.ones((1, 1))
    over_problems, of_seeds, each_run = scale * noise.problems, np.zeros_like(truly), []
    for run in noise.runs:
        seeds = design.seeds if over_seeds and run.seeds > 1 else run.seeds
        own = scale * (run.checkpoint + run.sampling * noise.design.samples / design.samples)
        quality = np.maximum(0, run.total * truly - run.checkpoint - run.sampling)
        over_problems += own / seeds
        of_seeds += quality / seeds
        each_run.append((own + quality) / seeds)
    needed = stdtrit(design.problems - 1, 1 - alpha / 2) * math.sqrt(over_problems)
    if over_seeds and np.any(each_run):
        (a, b), freedom = np.median(each_run, axis=(1, 2)), design.seeds - 1.0
        if all(run.seeds > 1 for run in noise.runs):
            freedom *= (a + b) ** 2 / (a**2 + b**2) if a + b else 1
        # The next experiment's seeds will do no better, so their test's bar is itself random.
        errors = np.sqrt(sum(each_run) * chdtri(freedom, _QUANTILES) / freedom)
        needed = np.maximum(needed, stdtrit(freedom, 1 - alpha / 2) * errors)
    with np.errstate(divide="ignore"):
        return float(np.mean(ndtr((delta - needed) / np.sqrt(over_problems + of_seeds))))


def least(enough: Callable[[int], bool], low: int, high: int) -> int | None:
    """The first whole number from `low` to `high` that is enough."""
    found = low + bisect_left(range(low, high + 1), True, key=enough)
    return found if found <= high else None


def _run_noise(tables: Sequence[Floats], sampling: float) -> RunNoise:
    """Takes each benchmark's scores as [seed, problem], and the sum of their sampling variances."""
    seeds, weight = len(tables[0]), len(tables) ** -2
    sampling *= weight
    if seeds == 1:
        return RunNoise(1, 0.0, 0.0, sampling)
    # A two-way analysis of variance, by seed and problem.
    within = weight * sum(
        (t - t.mean(axis=0)).var(axis=1, ddof=1).sum() / (seeds - 1) / t.shape[1] for t in tables
    )
    between = np.mean([table.mean(axis=1) for table in tables], axis=0).var(ddof=1)
    sampling = min(sampling, float(within))
    return RunNoise(seeds, float(between), float(within) - sampling, sampling)
