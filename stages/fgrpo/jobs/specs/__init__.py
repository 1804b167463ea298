"""The kinds of job. To add one, write its module and its spec, and give it a stage in dvc.yaml."""

import json
from pathlib import Path
from typing import Any

from fgrpo.errors import InputError
from fgrpo.jobs.specs.analysis import DriftSpec, RareSpec, SimulateSpec
from fgrpo.jobs.specs.base import Spec as Spec
from fgrpo.jobs.specs.data import OverlapSpec, PrepareSpec
from fgrpo.jobs.specs.evaluation import CompareSpec, EvalSpec, RolloutSpec
from fgrpo.jobs.specs.training import SelectSpec, StartSpec, TrainSpec, ValidateSpec

__all__ = ["CompareSpec", "DriftSpec", "EvalSpec", "OverlapSpec", "PrepareSpec", "RareSpec"]
__all__ += ["RolloutSpec", "SelectSpec", "SimulateSpec", "StartSpec", "TrainSpec", "ValidateSpec"]

KINDS: dict[str, type[Spec]] = {
    kind.model_fields["stage"].default: kind
    for kind in (
        *(PrepareSpec, OverlapSpec, StartSpec, TrainSpec, ValidateSpec, SelectSpec),
        *(RolloutSpec, EvalSpec, RareSpec, DriftSpec, SimulateSpec, CompareSpec),
    )
}
"""By stage, each after those whose outputs it reads."""


def parse_spec(key: str | bytes | dict[str, Any]) -> Spec:
    """The spec in a job's key, or in its manifest."""
    raw = key if isinstance(key, dict) else json.loads(key)
    settings = {name: raw[name] for name in raw if name not in ("reads", "asked")}
    return KINDS[raw["stage"]].model_validate_json(json.dumps(settings))


def read_spec(path: Path) -> Spec:
    try:
        spec = parse_spec(path.read_bytes())
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not a job's spec. `fgrpo plan` writes them.") from None
    if spec.version != type(spec).model_fields["version"].default:
        raise InputError(f"{path} was planned by another version of fgrpo. Run `fgrpo plan`.")
    return spec
