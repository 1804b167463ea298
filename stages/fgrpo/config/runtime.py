"""The `runtime` section."""

import json
from math import prod
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator, model_validator

from fgrpo.config.base import NonNegative, Positive, PositiveInt, Settings, Text
from fgrpo.errors import API_KEY_VARIABLE

VLLM_PARALLELISM = ("tensor_parallel_size", "pipeline_parallel_size")
_CHAT_FIELDS = {
    *("model", "messages", "n", "seed", "stop", "stream", "temperature", "top_p", "top_k"),
    *("max_tokens", "max_completion_tokens"),
}


class Server(Settings):
    url: Text
    """The address of its OpenAI-compatible API, as `http://127.0.0.1:8000/v1`."""
    model: Text | None = None
    """The name that it serves the weights under; by default its only model. In a workspace, `chat`
    needs it."""
    chat: bool = False
    """Send messages to `/chat/completions`, which needs no weights or tokenizer here. Otherwise
    token ids go to `/completions`."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Further fields of each chat request, as in `{reasoning_effort: low}`."""
    concurrency: PositiveInt = 16
    """Requests at once."""
    samples: PositiveInt = 16
    """Samples that one request asks for. It falls to 1 if the server refuses so many, or answers
    with copies."""
    retries: Annotated[int, Field(ge=0)] = 8
    """After a lost connection, 429 or 5xx. Pauses follow `Retry-After`, or else double, up to 60
    seconds."""
    timeout: Positive = 3600.0
    """Seconds for one request."""

    @property
    def identity(self) -> str:
        """All of these settings that decide whose samples it gives."""
        asked = self.chat and f"chat {json.dumps(self.options, sort_keys=True)}"
        return " ".join(filter(None, [self.url, self.model, asked or None]))

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.options and not self.chat:
            raise ValueError("options go with chat: true")
        if taken := _CHAT_FIELDS & set(self.options):
            raise ValueError(f"{min(taken)} is set by fgrpo, from `rollout` and the data set")
        return self

    @field_validator("url")
    @classmethod
    def _plain_address(cls, url: str) -> str:
        parts = urlsplit(url)
        if "@" in parts.netloc or parts.query:
            raise ValueError(f"must hold no credentials or query; put a key in {API_KEY_VARIABLE}")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must look like http://127.0.0.1:8000/v1")
        return url.rstrip("/") + ("" if parts.path.strip("/") else "/v1")


class Slurm(Settings):
    """With this section, commands submit their long jobs to Slurm. It needs the `slurm` extra."""

    partition: Text | None = None
    """The partition to submit to; by default the cluster's."""
    cpu_partition: Text | None = None
    """For jobs that need no GPU, such as grading; by default `partition`."""
    minutes: Annotated[int, Field(ge=3)] = 240
    """The time limit. A job that reaches it is requeued, and resumes."""
    requeues: Annotated[int, Field(ge=0)] = 20
    """How often one job may reach the time limit."""
    gpu: Text | None = None
    """The type of GPU, such as `h100`; by default any."""
    cpus: PositiveInt | None = None
    """Cores for each of a job's processes; by default `runtime.threads`, or 4."""
    memory_gb: PositiveInt | None = None
    """Host memory for each of a job's processes; by default the cluster's."""
    options: dict[Annotated[str, Field(pattern=r"^[a-z][a-z_-]*$")], str | int | bool] = Field(
        default_factory=dict
    )
    """Further options of sbatch, as in `{account: lab, qos: high}`."""

    @field_validator("options")
    @classmethod
    def _not_ours(cls, options: dict[str, str | int | bool]) -> dict[str, str | int | bool]:
        if taken := {"comment", "job-name"} & {name.replace("_", "-") for name in options}:
            raise ValueError(f"{min(taken)} is how fgrpo finds its jobs again")
        return options

    @field_validator("*")
    @classmethod
    def _on_one_line(cls, value: object) -> object:
        """Each value is written into a line of the job's script."""
        for one in value.values() if isinstance(value, dict) else [value]:
            if not str(one).isprintable():
                raise ValueError(f"must hold no line break or control character, as {one!r} does")
        return value


class Runtime(Settings):
    """How the work is done. Only a `dtype` other than `auto` can rerun a job."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """`cpu`, `cuda` or `cuda:N`; `auto` takes CUDA if there is one."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The arithmetic's precision; `auto` takes bfloat16 on a GPU that has it. Training keeps its
    weights in float32."""
    sampler: Literal["auto", "torch", "triton", "vllm"] = "auto"
    """What draws the samples; `auto` takes the one that suits the device and the model."""
    compile: bool | None = None
    """Compile the model's layers for training; by default on a GPU, for jobs long enough to
    repay it."""
    vllm: dict[str, JsonValue] = Field(default_factory=dict)
    """Options of vLLM's engine: any that `vllm.LLM` takes."""
    servers: dict[str, Server] = Field(default_factory=dict)
    """Running servers that do the rollouts, each under the policy whose weights it holds."""
    jobs: PositiveInt | None = None
    """Jobs at once. By default each GPU has one, and the others fill the cores."""
    processes: Annotated[int, Field(ge=0)] = 1
    """The ranks of one job on each node; 0 starts one for each GPU."""
    nodes: PositiveInt = 1
    """The machines that one job runs on. They must share the workspace's file system."""
    slurm: Slurm | None = None
    """Submit jobs to a cluster, with `processes` GPUs on each of `nodes` nodes."""
    address: Text | None = None
    """Where the other nodes reach the first; by default its host name."""
    micro_batch_tokens: PositiveInt | None = None
    """Tokens in one training pass. By default 2,048 on a CPU, and what the free memory allows on
    a GPU."""
    activation_checkpointing: bool | None = None
    """Recompute each layer in the backward pass, to save memory. By default only in passes that
    would not fit a GPU otherwise."""
    sample_batch: PositiveInt | None = None
    """The most samples that decode at once: by default 64 for torch, 2,048 for triton and 4,096
    for vLLM. Where memory is short, fewer do."""
    share_prompt: bool = True
    """Let a group's responses share one pass over their prompt; `false` forces the plain path."""
    max_logprob_gap: Positive | None = None
    """The mean difference between the sampler's and the trainer's log-probabilities above which
    training stops; by default 0.005 in float32 and 0.1 in bfloat16."""
    trust_remote_code: bool = False
    """Run the Python files that come with a model."""
    threads: PositiveInt | None = None
    """CPU threads of one job; by default all the cores, or its share of them under `jobs`."""
    grading_workers: PositiveInt | None = None
    """Grader processes; by default one a core, up to 8."""
    grading_concurrency: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Calls of your reward or shaping function at once, such as to a judge. By default 64 for an
    `async` function, and one a grader process for a plain one, which otherwise runs in threads."""
    grading_retries: Annotated[int, Field(ge=0)] | None = None
    """How often a call that fails or times out is tried again, after pauses of 0, 1, 2, 4 and up
    to 60 seconds. By default 4 for a function whose calls overlap, and otherwise 1."""
    environment_workers: Annotated[int, Field(ge=1, le=1024)] = 32
    """The most calls of tools or an environment that run at once, each in a process."""
    max_error_rate: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The share of responses on which the grader may fail before the job does. A job whose
    verdicts are mostly missing always fails."""
    checkpoint_seconds: NonNegative | None = None
    """Seconds between saves of the state from which a killed run resumes. By default 300, or
    longer where saving would take over 2.5% of the time."""
    wandb: Text | None = None
    """A Weights & Biases project that gets every step's metrics. Needs the `wandb` extra."""

    def chat_server(self, policy: str) -> Server | None:
        """The server that is asked for a policy's samples in text, if any."""
        return server if (server := self.servers.get(policy)) and server.chat else None

    @property
    def vllm_gpus(self) -> int:
        """The GPUs that one vLLM engine is split over."""
        sizes = (self.vllm.get(name) for name in VLLM_PARALLELISM)
        return prod(size for size in sizes if isinstance(size, int) and size > 0)

    @model_validator(mode="after")
    def _check_device(self) -> Self:
        if ":" in self.device and (self.processes != 1 or self.nodes != 1):
            raise ValueError("with several processes, choose the GPUs by CUDA_VISIBLE_DEVICES")
        if self.slurm and (":" in self.device or not self.processes):
            raise ValueError("Slurm chooses the GPUs: give their number on a node as processes")
        return self
