"""The subsampling test for every cell of the table, sharing the work that cells have in common."""

import zlib
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from fgrpo.compare.pairing import Benchmark, Pair
from fgrpo.compare.study import Study
from fgrpo.stats.result import Floats, Significance
from fgrpo.stats.subsampling import Spread, average, draw, of_draws, shuffle, subsample

FEW_SAMPLES = 16
"""Below this n, a problem can be all wrong in one run and all right in the other by chance."""
_KEPT_KS = 256


class Resampled(NamedTuple):
    test: Significance | None = None
    method: str | None = None
    grid_error: float | None = None


class Resampling:
    def __init__(self, study: Study, advance: Callable[[], None]) -> None:
        """`advance` is called once for each pair and benchmark."""
        self._study, self._advance = study, advance
        most = max(map(len, study.ks.values()))
        self._baseline_draws = lru_cache(max(1, _KEPT_KS // most))(self._draws)

    def of(self, pair: Pair) -> dict[tuple[str, int], Resampled]:
        """By column and k, where the test applies."""
        return {
            (name, k): self._test(spread, name, pair, k) for name, k, spread in self._spreads(pair)
        }

    def _spreads(self, pair: Pair) -> Iterator[tuple[str, int, Spread]]:
        study, literal = self._study, self._study.settings.monte_carlo

        @cache
        def exact(b: Benchmark, k: int) -> Spread:
            return subsample(b.sides[pair[0]], b.sides[pair[1]], k, study.m[b.name])

        drawn: dict[str, list[int]] = {name: [] for name in study.members}
        for name, members in study.members.items():
            for k in study.ks[name]:
                if not all(self._applies(b, pair, k) for b in members):
                    continue
                if all(k in (1, study.m[b.name]) for b in members) and not literal:
                    yield name, k, average([exact(b, k) for b in members])
                else:
                    drawn[name].append(k)

        # Draws are large, so an average keeps a running sum and not its benchmarks' own.
        sums: dict[tuple[str, int], Floats] = {}
        for b in study.benchmarks:
            self._advance()
            if not (ks := tuple(study.ks_needed(b, drawn))):
                continue
            changes = self._draws(b, pair[1], ks, 1) - self._baseline_draws(b, pair[0], ks, 0)
            for name, k in ((own, size) for own in study.columns_with(b) for size in drawn[own]):
                if name == b.name:
                    yield name, k, of_draws(changes[ks.index(k)])
                else:
                    sums[name, k] = sums.get((name, k), 0.0) + changes[ks.index(k)]
        for (name, k), summed in sums.items():
            yield name, k, of_draws(summed / len(study.members[name]))

    def _applies(self, benchmark: Benchmark, pair: Pair, k: int) -> bool:
        # Drawing all n samples varies nothing, and would call every difference significant.
        fixed_n = not any(seed.stops_early for run in pair for seed in benchmark.sides[run])
        return fixed_n and k <= self._study.m[benchmark.name] < benchmark.n

    def _draws(self, b: Benchmark, run: str, ks: tuple[int, ...], side: int) -> Floats:
        rng = np.random.default_rng([zlib.crc32(b.name.encode(errors="replace")), side])
        literal = self._study.settings.monte_carlo
        return draw(b.sides[run], ks, self._study.m[b.name], rng, literal)

    def _test(self, spread: Spread, name: str, pair: Pair, k: int) -> Resampled:
        alpha, members = self._study.settings.alpha, self._study.members[name]
        found = spread.test(alpha)
        if found.p < alpha and any(b.n < FEW_SAMPLES for b in members):
            shuffled = average([shuffle(b.sides[pair[0]], b.sides[pair[1]], k) for b in members])
            if (exact := shuffled.test(alpha)).p >= alpha:
                return Resampled(exact, "shuffled")
        return Resampled(found, spread.method, spread.error if spread.method == "grid" else None)
