"""A comparison under the names that tables and figures show."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from fgrpo.compare.load.study import checkpoint_of
from fgrpo.compare.record import ComparisonRecord, WithinTurns

_HOLD_NAMES = {
    *("run", "against", "baseline", "start", "method", "benchmark"),
    *("runs", "methods", "benchmarks", "averages", "drift", "seeds"),
    *("pairs", "rows", "scores", "bands", "matched", "forgetting"),
}
"""The record's fields that hold names, or entries that do."""


def shown(comparison: ComparisonRecord) -> ComparisonRecord:
    """A copy with display names, in which each T of pass@(k, T) makes a benchmark of its own."""
    renamed: ComparisonRecord = _renamed(comparison, comparison.names)
    return renamed


def shown_name(name: str, names: Mapping[str, str]) -> str:
    """A checkpoint, such as `grpo:200`, follows its run."""
    run, step = checkpoint_of(name)
    return names.get(name) or (f"{names[run]}:{step}" if run in names else name)


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        return shown_name(value, names)
    if isinstance(value, list):
        return [_renamed(item, names) for item in value]
    if isinstance(value, dict):
        return {shown_name(key, names): _renamed(item, names) for key, item in value.items()}
    if not is_dataclass(value) or isinstance(value, type):
        return value
    own = (field.name for field in fields(value) if field.name in _HOLD_NAMES)
    changes = {field: _renamed(getattr(value, field), names) for field in own}
    if isinstance(value, WithinTurns):
        changes["benchmark"] += value.turns_label
    return replace(value, **changes)
