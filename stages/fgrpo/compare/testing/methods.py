"""Which runs are one method, and the settings that tell runs apart."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from fgrpo.compare.load.study import RunRecord, Study, checkpoint_of
from fgrpo.errors import InputError, suggest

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
