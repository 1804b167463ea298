"""The regime that a group size and gamma put a model in, from its success rate on each problem."""

from collections.abc import Iterator, Sequence

import numpy as np

from fgrpo.config.theory import Advice
from fgrpo.objective.focal import focal_weight
from fgrpo.stats.result import Floats
from fgrpo.theory.groups import active_probability, tail_miss


def advise(rates: Floats, settings: Advice) -> Iterator[dict[str, float | None]]:
    """Means over problems. Shares of the update are None where no group can be active."""
    mu, problems = np.unique(rates, return_counts=True)
    share, easy = problems / len(rates), mu >= settings.easy_from
    for n in settings.group_size:
        active = float(share @ active_probability(mu, n))
        missed = float(share @ tail_miss(mu, settings.rare_share * mu, n))
        plain, *weights = share * update_weights(mu, n, [0.0, *settings.gamma])
        for gamma, weight in zip(settings.gamma, weights, strict=True):
            total = weight.sum()
            yield {
                "group_size": n,
                "gamma": gamma,
                "active": active,
                "tail_miss": missed,
                "easy_weight": float(weight[easy].sum() / total) if total else None,
                "hard_weight": float(weight[~easy].sum() / total) if total else None,
                "update_size": float(total / plain.sum()) if plain.any() else None,
            }


def update_weights(mu: Floats, n: int, gammas: Sequence[float]) -> Floats:
    """A rollout's expected |advantage|, shaped [gammas, problems].

    With a share m of the group correct, the mean of |R - mean(R)| / std(R) is
    2 sqrt(m (1 - m) (N - 1) / N).
    """
    k = np.arange(1, n)
    m = k / n
    size = focal_weight(m, np.array(gammas)[:, None]) * 2 * np.sqrt(m * (1 - m) * (n - 1) / n)
    log_choose = np.log((n - k + 1) / k).cumsum()
    weights = np.zeros((len(gammas), len(mu)))
    for i in np.flatnonzero((mu > 0) & (mu < 1)):
        weights[:, i] = size @ np.exp(log_choose + k * np.log(mu[i]) + (n - k) * np.log1p(-mu[i]))
    return weights
