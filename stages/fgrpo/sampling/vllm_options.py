"""How vLLM is started: its options, its environment and its log."""

import json
import os
from pathlib import Path
from typing import Any

import torch

from fgrpo.config.runtime import VLLM_PARALLELISM
from fgrpo.errors import InputError
from fgrpo.model.devices import choose_device, choose_dtype
from fgrpo.sampling.workload import Workload

OWNER_VARIABLE = "FGRPO_VLLM_OWNER"
SHARE_OF_FREE_MEMORY = 0.85


def has_own_process(work: Workload) -> bool:
    """That is faster. But new weights are handed over in memory, and a rank is its own engine."""
    return not work.reloading and work.ranks.size == 1


def engine_options(work: Workload) -> dict[str, Any]:
    runtime, device = work.runtime, choose_device(work.runtime)
    defaults: dict[str, Any] = {"max_model_len": -1, "use_tqdm_on_load": False}  # -1: what fits
    # No tower is built, and Mistral's own files, which name the weights otherwise, are passed over.
    defaults |= {"language_model_only": True, "config_format": "hf"}
    if device.type == "cuda":
        if device.index:
            raise InputError("With vLLM, choose the GPU by CUDA_VISIBLE_DEVICES.")
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info()  # a trainer has taken its part by now
        defaults["gpu_memory_utilization"] = SHARE_OF_FREE_MEMORY * free / total
    else:
        # On a CPU, a seeded request crashes the engine if its prompt is cut into chunks.
        defaults |= {"enforce_eager": True, "enable_chunked_prefill": False}
    if has_own_process(work):
        defaults["worker_extension_cls"] = "fgrpo.sampling.vllm_process.Extension"
    fixed = {
        "model": str(work.folder),
        "dtype": str(choose_dtype(runtime)).removeprefix("torch."),
        "generation_config": "vllm",  # not the model's own sampling settings
        "logprobs_mode": "processed_logprobs",  # after temperature
        "load_format": "safetensors",
        "trust_remote_code": runtime.trust_remote_code,
        "enable_sleep_mode": work.reloading and device.type == "cuda",
    }
    if work.ranks.size > 1:
        fixed |= {"distributed_executor_backend": "external_launcher", "seed": 0}
    if taken := sorted(set(fixed) & set(runtime.vllm)):
        raise InputError(f"runtime.vllm.{taken[0]} is set by fgrpo.")
    # An engine that is to be given new weights is never split over devices.
    whole = dict.fromkeys(VLLM_PARALLELISM if work.reloading else (), 1)
    options = defaults | runtime.vllm | fixed | whole
    if work.shape.longrope:  # given more room, vLLM takes the long factors at every length
        options["max_model_len"] = work.shape.context
    if work.ranks.size > 1 and options.get("pipeline_parallel_size", 1) != 1:
        raise InputError(
            "vLLM does not run pipeline parallelism under several processes. Use "
            "tensor_parallel_size, or set runtime.processes to 1 and vLLM starts its own."
        )
    return options


def set_environment(work: Workload) -> Path:
    """Call it before vLLM is imported. Returns the file that takes its log."""
    log = (work.root / f".work/vllm/rank{work.ranks.rank}.log").resolve()
    log.parent.mkdir(parents=True, exist_ok=True)
    handler = {"class": "logging.FileHandler", "filename": str(log), "formatter": "timed"}
    config = {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"timed": {"format": "%(asctime)s %(levelname)s %(message)s"}},
        "handlers": {"file": handler},
        "loggers": {"vllm": {"handlers": ["file"], "level": "INFO", "propagate": False}},
    }
    log.with_suffix(".json").write_text(json.dumps(config))
    if "VLLM_LOGGING_LEVEL" not in os.environ:  # whoever sets that wants to watch
        os.environ["VLLM_LOGGING_CONFIG_PATH"] = str(log.with_suffix(".json"))
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = str(int(has_own_process(work)))
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"  # this process has threads
    os.environ[OWNER_VARIABLE] = str(os.getpid())
    return log
