"""Pydantic's findings, reworded as a path and a cause."""

from collections.abc import Sequence
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fgrpo.config.suggestions import meant
from fgrpo.errors import InputError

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
            cause = f"unknown setting. {meant(path[-1], fields, _paths(model))}"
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
    """Of its sections, and of the settings in them."""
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
