"""Names that users choose, and the job keys built from them."""

import re
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator

BASE = "base"
_PARTS = {part: rf"(?P<{part}>\w+)" for part in ("name", "model", "data")} | {
    "policy": rf"(?P<policy>{BASE}-(?P<model>\w+)|(?P<run>\w+)-(?P<seed>\d+)(-s(?P<step>\d+))?)"
}


def check_name(name: str) -> str:
    # Names become paths and DVC stage names, where '-' separates them and digits alone vanish.
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
        raise ValueError(
            f"{name!r} is not a valid name: use up to 64 lower-case letters, digits and "
            "underscores, starting with a letter"
        )
    return name


Name = Annotated[str, AfterValidator(check_name)]


def job_key(*parts: str | int) -> str:
    """`run-seed` or `base-model` names a policy, and `policy-data` its rollouts."""
    return "-".join(map(str, parts))


def step_key(policy: str, step: int) -> str:
    return job_key(policy, f"s{step}")


class JobKey(NamedTuple):
    """The parts of a key. Those that it lacks are empty."""

    policy: str = ""
    run: str = ""
    seed: int | None = None
    step: int | None = None
    model: str = ""
    data: str = ""
    name: str = ""

    @classmethod
    def parse(cls, key: str, form: str = "{policy}-{data}") -> Self:
        found = re.fullmatch(form.format(**_PARTS), key)
        assert found, f"{key} does not have the form {form}"
        parts: dict[str, Any] = {
            part: int(text) if part in ("seed", "step") else text
            for part, text in found.groupdict().items()
            if text
        }
        return cls(**parts)
