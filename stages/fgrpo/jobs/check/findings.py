"""What a check reports."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from fgrpo.errors import InputError
from fgrpo.progress import Display


class Finding(NamedTuple):
    level: Literal["error", "warning", "unchecked", "ok"]
    """An error is what will certainly fail."""
    subject: str
    text: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.text}"


def report(findings: Collection[Finding], display: Display | None) -> None:
    """Shows all findings but the errors, and then refuses to go on if there are errors."""
    for level, label in {"ok": "Fine", "unchecked": "Not checked", "warning": "Warning"}.items():
        for finding in (one for one in findings if one.level == level):
            if display:
                display.say(f"{label}: {finding}", "yellow" if level == "warning" else "")
    if errors := [f"\n  {finding}" for finding in findings if finding.level == "error"]:
        raise InputError(f"This cannot run yet.{''.join(errors)}")


def size(count: float) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB", "TB", "PB"))


def amount(count: float) -> str:
    return _scaled(count, ("", "k", "M", "B", "T")).replace(" ", "")


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = 0
    while value >= 999.5 and power + 1 < len(units):
        value, power = value / 1000, power + 1
    return f"{value:.3g} {units[power]}"
