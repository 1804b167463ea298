"""The base class and the value types of all settings."""

from collections import Counter
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

PositiveInt = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**64)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
"""Far above real use. Past it, a slip of the finger would cost memory or days."""
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Text = Annotated[str, Field(min_length=1)]


def _no_repeats(values: list[object]) -> list[object]:
    for value, times in Counter(values).items():
        if times > 1:
            raise ValueError(f"{value} is listed twice")
    return values


Distinct = AfterValidator(_no_repeats)


class Settings(BaseModel):
    # Strict, or `steps: true` would train for one step.
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    def with_defaults(self, *names: str) -> Self:
        fields = type(self).model_fields
        defaults = {name: fields[name].get_default(call_default_factory=True) for name in names}
        return self.model_copy(update=defaults)
