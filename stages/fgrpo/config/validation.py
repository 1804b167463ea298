"""Pydantic's findings, reworded as a path, a cause and the setting that may be meant."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fgrpo.errors import InputError

_ELSEWHERE_CALLED = {
    "lr": "learning_rate",
    "gamma": "focal_gamma focal",
    "group_size": "n num_generations rollouts samples",
    "n": "num_samples n_samples samples",
    "max_new_tokens": "max_tokens max_completion_length max_response_length",
    "steps": "max_steps num_steps total_training_steps",
    "epochs": "num_epochs num_train_epochs total_epochs",
    "prompts": "batch_size train_batch_size",
    "kl_penalty": "beta kl kl_coef",
    "entropy_bonus": "entropy_coef entropy_coeff",
    "clip_low": "epsilon clip_ratio_low",
    "clip_high": "epsilon_high clip_ratio_high",
    "checkpoint_steps": "save_steps save_freq",
    "keep_checkpoints": "save_total_limit",
    "stop": "stop_strings stop_sequences until",
    "seeds": "seed",
    "source": "model_name_or_path path",
}
"""By setting, its names in TRL, verl and the like."""
M = TypeVar("M", bound=BaseModel)


def validate(model: type[M], raw: object, source: str) -> M:
    try:
        return model.model_validate(raw)
    except ValidationError as failure:
        errors = failure.errors()
    lines = [_describe(model, error) for error in errors if not _inherited(error, errors)]
    raise InputError("\n".join(f"{source}: {line}" for line in lines))


def _inherited(error: ErrorDetails, errors: Sequence[ErrorDetails]) -> bool:
    """A mistake under `train` comes back in every run, and is reported once."""
    loc = error["loc"][1:] if error["loc"][:1] == ("extra",) else error["loc"]
    origins = {("train",), ("train", *loc[2:])}
    return loc[:1] == ("runs",) and len(loc) > 2 and any(e["loc"] in origins for e in errors)


def _describe(model: type[BaseModel], error: ErrorDetails) -> str:
    path, fields = _locate(model, error["loc"])
    match error["type"]:
        case "extra_forbidden":
            cause = f"unknown setting. {_meant(path[-1], fields, _paths(model))}"
        case "missing":
            cause = "this setting is required"
        case "value_error":
            cause = str(error["ctx"]["error"])
        case "model_type" | "dict_type" if error["input"] is None:
            cause = "is empty; fill it in or delete the line"
        case "model_type" | "dict_type" | "model_attributes_type":
            cause = f"should hold `key: value` settings, not {error['input']!r}"
        case "too_long":
            cause = (
                f"has {len(error['input']):,} entries; the limit is {error['ctx']['max_length']:,}"
            )
        case _:
            cause = f"{error['msg'].removeprefix('Input ')}, not {error['input']!r}"
    return f"{'.'.join(path)}: {cause}" if path else cause


def _paths(model: type[BaseModel]) -> list[str]:
    """The dotted paths of a model's sections, and of the settings in them."""
    paths = list(model.model_fields)
    for name, field in model.model_fields.items():
        section = f"{name}.NAME" if get_origin(field.annotation) is dict else name
        paths += [f"{section}.{own}" for m in _models(field.annotation) for own in m.model_fields]
    return paths


def _locate(kind: Any, loc: Sequence[str | int]) -> tuple[list[str], list[str]]:
    """The path as the user wrote it, and the valid keys beside its last part."""
    path: list[str] = []
    fields: list[str] = []
    for part in loc:
        models = _models(kind)
        if get_origin(kind) is dict:
            kind = get_args(kind)[1]
        elif (
            len(models) > 1 and part != "[key]"
        ):  # pydantic names the variant here; the file does not
            kind = next(m for m in models if m.__name__ == part)
            continue
        elif models:
            fields = list(models[0].model_fields)
            field = models[0].model_fields.get(str(part))
            kind = field.annotation if field else None
        if part != "[key]":
            path.append(str(part))
    return path, fields


def _models(kind: Any) -> list[type[BaseModel]]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return [kind]
    return [model for argument in get_args(kind) for model in _models(argument)]


def _meant(name: str, beside: Sequence[str], elsewhere: Sequence[str]) -> str:
    """Suggests a setting of the same section (`beside`) or of another, and no mere look-alike."""
    name = name.lower().replace("-", "_")
    synonyms = [own for own, others in _ELSEWHERE_CALLED.items() if name in others.split()]
    slips = sorted((f for f in beside if _slip(name, f)), key=lambda f: -_likeness(name, f))
    found = [field for field in synonyms if field in beside] + slips
    found += [p for own in (*synonyms, name) for p in elsewhere if p.rpartition(".")[2] == own]
    return f"Did you mean '{found[0]}'?" if found else f"Valid names: {', '.join(beside)}."


def _slip(typed: str, field: str) -> bool:
    """Word by word, or `min_new_tokens` would pass for `max_new_tokens`."""
    ours, theirs = typed.split("_"), field.split("_")
    if len(ours) != len(theirs):
        return "".join(ours) == "".join(theirs)
    return all(_likeness(*pair) > 0.8 or _swapped(*pair) for pair in zip(ours, theirs, strict=True))


def _swapped(one: str, other: str) -> bool:
    return any(
        one == other[:i] + other[i + 1] + other[i] + other[i + 2 :] for i in range(len(other) - 1)
    )


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one, other).ratio()
