"""Reading checkpoints, and setting them up to run in this process."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from transformers.utils import logging as transformers_logging

from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError
from fgrpo.model import linear
from fgrpo.model.codec import reading
from fgrpo.model.devices import choose_device, choose_dtype
from fgrpo.model.language_model import LanguageModel
from fgrpo.progress import Reporter


def load_model(folder: Path, runtime: Runtime, report: Reporter) -> LanguageModel:
    return prepare_model(load_module(folder, runtime).to(choose_device(runtime)), runtime, report)


def load_module(folder: Path, runtime: Runtime, dtype: torch.dtype | None = None) -> Any:
    """Loads a checkpoint onto the CPU, by default in the compute dtype."""
    transformers_logging.disable_progress_bar()
    with reading(folder):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=dtype or choose_dtype(runtime),
            use_safetensors=True,
            trust_remote_code=runtime.trust_remote_code,
            output_loading_info=True,
        )
    module, found = loaded
    if missing := sorted(found["missing_keys"]):
        raise InputError(f"{folder} lacks {len(missing)} of its weights, such as {missing[0]}.")
    return module


def prepare_model(module: Any, runtime: Runtime, report: Reporter | None = None) -> LanguageModel:
    transformers_logging.disable_progress_bar()
    # cuDNN's attention builds a plan for each new length, and nearly every response has one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if runtime.threads:
        torch.set_num_threads(runtime.threads)
    dtype = choose_dtype(runtime)
    if choose_device(runtime).type == "cpu" and dtype == torch.float32 and not runtime.compile:
        linear.install(module)
    lm = LanguageModel(module, dtype, runtime.share_prompt)
    if report and lm.obstacle and runtime.share_prompt:
        report.note(f"Using the slower plain path, because {lm.obstacle}.")
    return lm
