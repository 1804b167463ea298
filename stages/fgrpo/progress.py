"""How the library tells its caller what it is doing."""

from collections.abc import Mapping
from typing import Protocol


class Reporter(Protocol):
    def note(self, text: str) -> None:
        """Something that the user should read once."""

    def phase(self, text: str) -> None:
        """What is going on, such as "Loading the model", until the next phase or progress."""

    def progress(self, done: int, total: int | None, figures: Mapping[str, float]) -> None:
        """Called once before work starts or resumes, and after each piece of it."""
