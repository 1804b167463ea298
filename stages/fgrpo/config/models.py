"""The `models` section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from fgrpo.config.base import Count, Positive, PositiveInt, Seed, Settings, Text
from fgrpo.config.names import Name
from fgrpo.config.rollout import TokenLimit


class WarmStart(Settings):
    """A new Llama, trained on the solutions of mazes."""

    data: Name
    """A maze data set."""
    layers: Annotated[int, Field(ge=1, le=256)] = 2
    """Transformer blocks."""
    width: Annotated[int, Field(ge=1, le=16_384)] = 64
    """The hidden size. Over `heads`, it must be even and 32 or more, which vLLM needs on a CPU."""
    mlp: Annotated[int, Field(ge=1, le=65_536)] = 128
    """The inner size of each feed-forward layer."""
    heads: PositiveInt = 2
    """Attention heads."""
    steps: Count = 900
    """Of supervised training."""
    batch: Count = 32
    """Mazes a step."""
    lr: Positive = 2e-3
    """The learning rate."""
    seed: Seed = 0
    """Of the weights and the order. It is apart from the training seeds."""

    @model_validator(mode="after")
    def _head_size(self) -> Self:
        if self.width % (2 * self.heads) or self.width // self.heads < 32:
            raise ValueError("width / heads must be even, and 32 or more so that vLLM can run it")
        return self


class Model(Settings):
    source: Text | None = None
    """A Hugging Face hub id, or a folder, which is tracked by content. It needs safetensors
    weights."""
    revision: Text | None = None
    """A branch, tag or commit on the hub. The commit is pinned on first use."""
    warm_start: WarmStart | None = None
    """A new Llama, trained on maze solutions, in place of `source`."""
    chat_template: Text | None = None
    """Replaces the chat template of `source`: a Jinja file, or `tools` for one that comes with
    fgrpo and shows tools. Trained checkpoints keep it."""
    max_new_tokens: TokenLimit | None = None
    """Caps the responses of this model and its runs, in training and in rollouts."""

    @property
    def origin(self) -> Self:
        """The model, with only the settings that decide its weights."""
        return self.model_copy(update={"max_new_tokens": None})

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.source is None) == (self.warm_start is None):
            raise ValueError("give either source (a hub id or a folder) or warm_start")
        if self.chat_template and not self.source:
            raise ValueError("chat_template goes with source")
        if self.revision and not self.source:
            raise ValueError("revision goes with a hub id in source")
        return self
