"""The `models` section."""

from typing import Self

from pydantic import model_validator

from fgrpo.config.base import Positive, PositiveInt, Seed, Settings, Text
from fgrpo.config.names import Name


class WarmStart(Settings):
    """A new Llama, trained on the solutions of mazes."""

    data: Name
    layers: PositiveInt = 2
    width: PositiveInt = 64
    mlp: PositiveInt = 128
    heads: PositiveInt = 2
    steps: PositiveInt = 900
    batch: PositiveInt = 32
    lr: Positive = 2e-3
    seed: Seed = 0

    @model_validator(mode="after")
    def _head_size(self) -> Self:
        if self.width % (2 * self.heads) or self.width // self.heads < 32:
            raise ValueError("width / heads must be even, and 32 or more so that vLLM can run it")
        return self


class Model(Settings):
    source: Text | None = None
    """A Hugging Face hub id or a folder."""
    revision: Text | None = None
    """A branch, tag or commit on the hub."""
    warm_start: WarmStart | None = None
    max_new_tokens: PositiveInt | None = None
    """Caps the responses of this model and its runs, in training and in rollouts."""

    @property
    def origin(self) -> Self:
        """All that decides its weights."""
        return self.model_copy(update={"max_new_tokens": None})

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.source is None) == (self.warm_start is None):
            raise ValueError("give either source (a hub id or a folder) or warm_start")
        if self.revision and not self.source:
            raise ValueError("revision goes with a hub id in source")
        return self
