"""What a pair of runs could detect, and what it would take to detect a given change."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fgrpo.compare.load.study import Study
from fgrpo.errors import InputError
from fgrpo.stats.power import Design, Noise, least, measure, power

FEWEST_PROBLEMS = 10
_MOST = Design(problems=10_000_000, samples=1_000_000, seeds=1000)
_STEPS = 100_000
"""A detectable change is found to one part in this many."""
_FEW_SEEDS, _FEW_CHANGES = 5, 20


def power_rows(study: Study, delta: float | None, wanted: float) -> Iterator[dict[str, Any]]:
    (pair,) = study.pairs
    for b in study.benchmarks:
        if len(b.problems) < FEWEST_PROBLEMS:
            raise InputError(
                f"{b.name} has {len(b.problems)} problems, and measuring their noise takes "
                f"{FEWEST_PROBLEMS}."
            )
    for name, members in study.members.items():
        if not all(study.by_seed(name, run, 1) for run in pair):
            continue
        before, after = ([b.sides[run] for b in members] for run in pair)
        for k in study.ks[name]:
            noise = measure(before, after, k, study.paired(pair))
            analysis = _PowerAnalysis(
                noise, k, study.settings.alpha, wanted, study.has_seeds(name, pair)
            )
            change = float(np.mean([b.change(pair, k).mean() for b in members]))
            yield {"benchmark": name, "k": k, "change": change} | analysis.row(delta)


def rough_estimates(study: Study) -> Iterator[str]:
    (pair,) = study.pairs
    first = study.benchmarks[0]
    if not study.has_seeds(first.name, pair):
        yield (
            "The noise between training seeds is unknown, so these figures hold for these two "
            "checkpoints only. Two or more seeds of each trained run would measure it."
        )
    elif any(1 < len(first.seeds[run]) < _FEW_SEEDS for run in pair):
        yield f"Fewer than {_FEW_SEEDS} seeds measure their own noise only roughly."
    few = [
        f"{name} pass@{k}"
        for name, members in study.members.items()
        for k in study.ks[name]
        if sum((np.abs(b.change(pair, k)) > 1e-6).sum() for b in members) < _FEW_CHANGES
    ]
    if few:
        yield f"Few problems differ between the runs, so their noise is rough: {', '.join(few)}."


class _PowerAnalysis:
    """The power of larger experiments, for one benchmark and k."""

    def __init__(self, noise: Noise, k: int, alpha: float, wanted: float, seeds: bool) -> None:
        self._noise, self._alpha, self._wanted, self._over_seeds = noise, alpha, wanted, seeds
        now = self._now = noise.design
        self._fewest = {"problems": FEWEST_PROBLEMS, "samples": min(now.samples, 4 * k)}
        self._fewest |= {"seeds": 2} if seeds else {}

    def row(self, delta: float | None) -> dict[str, Any]:
        now = self._now
        doubled = {
            name: self._detectable(now._replace(**{name: 2 * getattr(now, name)}))
            for name in self._fewest
        }
        known = {name: change for name, change in doubled.items() if change}
        row = now._asdict() | {
            "over_seeds": self._over_seeds,
            "detectable": self._detectable(now),
            **{f"detectable_with_twice_the_{name}": doubled.get(name) for name in Design._fields},
            "buy": min(known, key=known.__getitem__, default=None),
        }
        if delta is None:
            return row
        measurable = self._power(now, 1.0) is not None
        needed = {name: self._needed(name, delta) for name in self._fewest if measurable}
        growth = {name: size / getattr(now, name) for name, size in needed.items() if size}
        buy = min(growth, key=growth.__getitem__, default=None)
        together = None if buy or not measurable else self._together(delta)
        if self._enough(now, delta):
            buy = "nothing"
        return row | {
            "delta": delta,
            "power": self._power(now, delta),
            **{f"{name}_needed": needed.get(name) for name in Design._fields},
            "together": together and {"problems": together.problems, "seeds": together.seeds},
            "buy": "problems and seeds" if together else buy,
        }

    def _power(self, design: Design, delta: float) -> float | None:
        """The chance of showing `delta`, or None where the runs show no noise to measure."""
        if not (self._noise.problems or any(sum(run[1:]) for run in self._noise.runs)):
            return None
        return power(self._noise, design, delta, self._alpha, self._over_seeds)

    def _enough(self, design: Design, delta: float) -> bool:
        return (self._power(design, delta) or 0) >= self._wanted

    def _detectable(self, design: Design) -> float | None:
        steps = least(lambda step: self._enough(design, step / _STEPS), 1, _STEPS)
        return steps and steps / _STEPS

    def _needed(self, name: str, delta: float) -> int | None:
        """The fewest problems, samples or seeds that are enough, with the other two unchanged."""
        return least(
            lambda size: self._enough(self._now._replace(**{name: size}), delta),
            self._fewest[name],
            getattr(_MOST, name),
        )

    def _together(self, delta: float) -> Design | None:
        now = self._now

        def grown(seeds: int) -> Design:
            return now._replace(problems=now.problems * seeds // now.seeds, seeds=seeds)

        seeds = least(lambda size: self._enough(grown(size), delta), now.seeds, _MOST.seeds)
        return grown(seeds) if seeds and self._over_seeds else None
