"""The `runtime` section."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator, model_validator

from fgrpo.config.base import NonNegative, Positive, PositiveInt, Settings, Text

API_KEY_VARIABLE = "FGRPO_API_KEY"


class Server(Settings):
    url: Text
    model: Text | None = None
    """The name that it serves the weights under; by default its only model."""
    concurrency: PositiveInt = 16
    retries: Annotated[int, Field(ge=0)] = 8
    timeout: Positive = 3600.0

    @field_validator("url")
    @classmethod
    def _plain_address(cls, url: str) -> str:
        parts = urlsplit(url)
        if "@" in parts.netloc or parts.query:
            raise ValueError(f"must hold no credentials or query; put a key in {API_KEY_VARIABLE}")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must look like http://127.0.0.1:8000/v1")
        return url.rstrip("/") + ("" if parts.path.strip("/") else "/v1")


class Runtime(Settings):
    """How the work is done. None of it is in a cache key."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the arithmetic. Training keeps its weights in float32."""
    sampler: Literal["auto", "torch", "vllm"] = "auto"
    vllm: dict[str, JsonValue] = Field(default_factory=dict)
    """Options of vLLM's engine."""
    servers: dict[str, Server] = Field(default_factory=dict)
    """By policy: a running server that holds its weights, and does its rollouts."""
    processes: Annotated[int, Field(ge=0)] = 1
    """On each node; 0 is one a GPU."""
    nodes: PositiveInt = 1
    address: Text | None = None
    """Where the other nodes reach the first; by default its host name."""
    micro_batch_tokens: PositiveInt = 4096
    activation_checkpointing: bool | None = None
    """By default, on a GPU."""
    sample_batch: PositiveInt | None = None
    """Sequences given to the sampler at once; each sampler has its own default."""
    share_prompt: bool = True
    max_logprob_gap: Positive | None = None
    """Between sampler and trainer, before training stops; by default set by the dtype."""
    trust_remote_code: bool = False
    """Run the Python files that come with a model."""
    threads: PositiveInt | None = None
    grading_workers: PositiveInt | None = None
    max_error_rate: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The share of responses on which the grader may fail before the job does."""
    checkpoint_seconds: NonNegative = 300.0
    wandb: Text | None = None
    """A Weights & Biases project to log training to."""

    @model_validator(mode="after")
    def _check_device(self) -> Self:
        if ":" in self.device and (self.processes != 1 or self.nodes != 1):
            raise ValueError("with several processes, choose the GPUs by CUDA_VISIBLE_DEVICES")
        return self
