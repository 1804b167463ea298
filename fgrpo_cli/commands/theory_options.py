"""Options of the theory commands, and their checking."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fgrpo.errors import InputError

if TYPE_CHECKING:
    from fgrpo.config.validation import M

GroupSizes = Annotated[str | None, typer.Option(help="Values of N, such as 2,8,32.")]
Gammas = Annotated[str | None, typer.Option(help="Focal exponents, such as 0,0.5,1.")]

_LISTS: dict[str, tuple[Callable[[str], float], str]] = {
    "group_size": (int, "--group-size takes whole numbers such as 2,8"),
    "gamma": (float, "--gamma takes numbers such as 0,0.5"),
}


def settings_from(model: "type[M]", flags: dict[str, Any]) -> "M":
    """Flags that were not given take the model's defaults."""
    from fgrpo.config.validation import validate

    given = {key: value for key, value in flags.items() if value is not None}
    for key, (number, usage) in _LISTS.items():
        if key in given:
            try:
                given[key] = [number(part) for part in given[key].split(",")]
            except ValueError:
                raise InputError(f"{usage}, not {given[key]!r}.") from None
    return validate(model, given, "options")


def make_folder(folder: Path, flag: str) -> None:
    """Before the work, so that a mistaken path wastes none."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{flag}: cannot use {folder} as a folder: {error.strerror}.") from None
