"""Which runs are one method, and methods compared at equal pass@1."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from statistics import fmean
from typing import Any

import numpy as np

from fgrpo.compare.load.study import RunRecord, Study, checkpoint_of
from fgrpo.compare.record import Matched
from fgrpo.errors import InputError, suggest
from fgrpo.stats.frontier import Point, frontier, most_shared, shared_range, value_at
from fgrpo.stats.result import sampling_variance
from fgrpo.stats.seeds import SeedScores, seed_interval, seed_test

_PACE = ("lr", "match_gamma", "warmup_steps", "steps", "epochs")
"""These settings change how far a method gets, and not what it is."""
_BOOKKEEPING = ("checkpoint_steps", "keep_checkpoints", "eval_data", "eval_steps", "eval_samples")
Methods = Mapping[str, Sequence[str]]


def differing_settings(records: Mapping[str, RunRecord]) -> dict[str, dict[str, Any]]:
    """Each run's value of the settings that differ, without those that a method implies."""
    trained = [record for record in records.values() if record.training]
    names = [
        name
        for name in (trained[0].training if trained else ())
        if name not in _BOOKKEEPING
        and any(record.training[name] != trained[0].training[name] for record in trained)
        and not all(name in record.implied for record in trained)
    ]
    return {
        run: {name: record.training[name] for name in names if record.training}
        for run, record in records.items()
    }


def methods_of(study: Study) -> dict[str, list[str]]:
    """Each method's runs, with their checkpoints."""
    records, given = study.records, study.settings.methods
    # `grpo` and `grpo:400` may be the same weights, and the luckier sample must not win.
    distinct: dict[tuple[str, int | None], str] = {}
    for name in study.runs:
        if name not in study.start_models:
            run, step = checkpoint_of(name)
            distinct.setdefault((run, step or records[name].step), name)
    parents: dict[str, list[str]] = defaultdict(list)
    for (run, _), name in distinct.items():
        parents[run].append(name)
    for method, members in given.items():
        for member in members:
            if member not in parents:
                raise InputError(
                    f"The method '{method}' names '{member}', which is not a trained run here. "
                    f"{suggest(member, parents)}"
                )
    found = given or _by_settings({run: records[own[0]] for run, own in parents.items()})
    return {method: [name for run in of for name in parents[run]] for method, of in found.items()}


def setting_text(value: object) -> str:
    if isinstance(value, float):
        tiny = 0 < abs(value) < 1e-3  # as learning rates are usually written
        return re.sub(r"\.?0*e-0?", "e-", f"{value:e}") if tiny else f"{value:g}"
    return (
        "none" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    )


def settings_text(settings: Mapping[str, object]) -> str:
    return " ".join(f"{name}={setting_text(value)}" for name, value in settings.items())


def is_number(value: object) -> bool:
    return type(value) in (int, float)


def in_order(settings: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Runs that differ in numbers alone go from low to high. Others keep their order."""
    alike = defaultdict(list)
    for run, own in settings.items():
        words = settings_text({name: own[name] for name in own if not is_number(own[name])})
        alike[words].append((list(filter(is_number, own.values())), run))
    return [run for found in alike.values() for _, run in sorted(found, key=itemgetter(0))]


def _by_settings(records: Mapping[str, RunRecord]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = defaultdict(list)
    for run, settings in differing_settings(records).items():
        own = settings_text({name: settings[name] for name in settings if name not in _PACE})
        groups[own if records[run].training else run].append(run)
    names = [_shared_name(runs) for runs in groups.values()]
    if not all(names) or len(set(names)) < len(names):
        names = [runs[0] if len(runs) == 1 else own or runs[0] for own, runs in groups.items()]
    return dict(zip(names, groups.values(), strict=True))


def _shared_name(runs: list[str]) -> str:
    """The words that the names share: `grpo` for `grpo_slow` and `grpo_fast`."""
    if len(runs) == 1:
        return runs[0]
    places = zip(*(run.split("_") for run in runs), strict=False)
    return "_".join(words[0] for words in places if len(set(words)) == 1).removesuffix("_lr")


def matched(study: Study, methods: Methods) -> Iterator[Matched]:
    """An entry for each method, on each benchmark or average, at the table's largest k."""
    if all(len(runs) < 2 for runs in methods.values()):
        return
    alpha, against = study.settings.alpha, _baselines(study, methods)
    for name in study.members:
        if (k := max(study.ks[name])) == 1:
            continue
        hulls = {method: _frontiers(study, name, runs, k) for method, runs in methods.items()}
        ranges = {
            method: shared_range([*of.values()]) if of else None for method, of in hulls.items()
        }
        if not (spans := [span for span in ranges.values() if span]):
            continue
        target = study.settings.match / 100 if study.settings.match else most_shared(spans)
        found = {
            method: SeedScores(
                np.array([value_at(hull, target) for hull in hulls[method].values()]),
                _least_variance(study, name, methods[method], k),
            )
            for method, span in ranges.items()
            if span and span[0] <= target <= span[1]
        }
        for method in methods:
            own, other = found.get(method), found.get(against[method] or "")
            several = [side is not None and len(side.values) > 1 for side in (own, other)]
            low, high = seed_interval(own, alpha) if own and several[0] else (None, None)
            test = seed_test(other, own, alpha) if own and other and all(several) else None
            yield Matched(
                method,
                against[method],
                name,
                k,
                pass_at_1=target,
                value=own and float(own.values.mean()),
                low=low,
                high=high,
                delta=own and other and float(own.values.mean() - other.values.mean()),
                seeds=test,
                reach=list(span) if (span := ranges[method]) else None,
                frontiers={seed: list(map(list, hull)) for seed, hull in hulls[method].items()},
            )


def _frontiers(study: Study, name: str, runs: Sequence[str], k: int) -> dict[str, list[Point]]:
    points: dict[str, list[Point]] = defaultdict(list)
    for run in runs:
        first, last = (study.by_seed(name, run, size) for size in (1, k))
        for seed in first:
            points[seed].append((first[seed], last[seed]))
    return {seed: frontier(found) for seed, found in points.items()}


def _least_variance(study: Study, name: str, runs: Sequence[str], k: int) -> float:
    """The variance that sampling alone gives. Seeds that agree better do so by chance."""
    members = study.members[name]
    summed = sum(
        fmean(sampling_variance(b.sides[run], k) for run in runs)
        + (k / b.n / len(b.problems)) ** 2 / 12
        for b in members
    )
    return summed / len(members) ** 2


def _baselines(study: Study, methods: Methods) -> dict[str, str | None]:
    """Each method is compared with that of its runs' baseline, or else with the first."""
    method_of = {checkpoint_of(run)[0]: name for name, runs in methods.items() for run in runs}
    found: dict[str, str] = {}
    for pair in study.pairs:
        baseline, run = (method_of.get(checkpoint_of(name)[0]) for name in pair)
        if run:
            found.setdefault(run, baseline or next(iter(methods)))
    return {name: None if found.get(name) == name else found.get(name) for name in methods}
