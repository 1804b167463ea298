"""What a check reports."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from fgrpo.errors import InputError


class Finding(NamedTuple):
    level: Literal["error", "warning", "unchecked", "ok"]
    """An error is what will certainly fail."""
    subject: str
    text: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.text}"


def refuse_errors(findings: Iterable[Finding]) -> None:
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
