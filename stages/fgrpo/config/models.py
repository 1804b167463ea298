"""The `models` section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from fgrpo.config.base import Count, Positive, PositiveInt, Seed, Settings, Text
from fgrpo.config.names import BASE, Name
from fgrpo.config.rollout import TokenLimit
from fgrpo.config.train import LoraRank, Schedule, Train

_NEW_MODEL = ("layers", "width", "mlp", "heads")


class WarmStart(Settings):
    """Supervised training of the model in `source`, or else of a new Llama."""

    data: Name
    """The demonstrations, a name under `data`. A maze's is its solution."""
    column: Text | None = None
    """The column to learn: a reply as text, or messages. By default `messages` or `completion`."""
    layers: Annotated[int, Field(ge=1, le=256)] = 2
    """A new Llama's transformer blocks."""
    width: Annotated[int, Field(ge=1, le=16_384)] = 64
    """Its hidden size. Over `heads`, it must be even and 32 or more, which vLLM needs on a CPU."""
    mlp: Annotated[int, Field(ge=1, le=65_536)] = 128
    """The inner size of each of its feed-forward layers."""
    heads: PositiveInt = 2
    """Its attention heads."""
    steps: Count = 900
    """Optimiser updates. Required beside `source`."""
    batch: Count = 32
    """Demonstrations a step."""
    lr: Positive = 2e-3
    """The learning rate after the warm-up. Required beside `source`."""
    warmup_steps: Annotated[int, Field(ge=0)] = 0
    """The learning rate rises linearly over these steps."""
    lr_schedule: Schedule = "constant"
    """After the warm-up, the learning rate stays, or falls towards 0 at the last step."""
    lora_rank: LoraRank | None = None
    """Train LoRA adapters of this rank, and merge them into the weights."""
    lora_alpha: Positive = 32.0
    """The adapters are scaled by this over `lora_rank`."""
    seed: Seed = 0
    """Of the order, and of new weights. It is apart from the training seeds."""

    @property
    def train(self) -> Train:
        """The trainer's settings. AdamW and clipping have the defaults of `train`."""
        shared = self.model_dump(include=set(Train.model_fields))
        return Train(model=BASE, **shared).model_copy(update={"prompts": self.batch})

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
    """First train `source` on demonstrations. With no `source`, a new small Llama learns them."""
    chat_template: Text | None = None
    """Replaces the chat template of `source`: a Jinja file, or `tools` for one that comes with
    fgrpo and shows tools. Trained checkpoints keep it."""
    max_new_tokens: TokenLimit | None = None
    """Caps the responses of this model and its runs, in training and in rollouts."""

    @property
    def origin(self) -> Self:
        """The model, with only the settings that decide its weights."""
        start = self.warm_start
        if start and not start.lora_rank:
            start = start.with_defaults("lora_alpha")
        return self.model_copy(update={"max_new_tokens": None, "warm_start": start})

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if not (self.source or self.warm_start):
            raise ValueError("give source (a hub id or a folder), warm_start, or both")
        if self.source and (start := self.warm_start):
            if start != start.with_defaults(*_NEW_MODEL):
                raise ValueError(f"warm_start's {', '.join(_NEW_MODEL)} do not go with source")
            if not {"steps", "lr"} <= start.model_fields_set:
                raise ValueError(
                    "beside source, warm_start needs steps and lr, such as 1e-5. The defaults are "
                    "for a new model, and would wreck a pretrained one"
                )
        if self.chat_template and not self.source:
            raise ValueError("chat_template goes with source")
        if self.revision and not self.source:
            raise ValueError("revision goes with a hub id in source")
        return self
