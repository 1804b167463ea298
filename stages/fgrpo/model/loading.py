"""Reading checkpoints, and setting them up to run in this process."""

from pathlib import Path
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)
from transformers.utils import logging as transformers_logging

from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError
from fgrpo.model import linear
from fgrpo.model.codec import load_config, reading
from fgrpo.model.devices import choose_device, choose_dtype
from fgrpo.model.language_model import LanguageModel
from fgrpo.progress import Reporter


def load_model(folder: Path, runtime: Runtime, report: Reporter) -> LanguageModel:
    return prepare_model(load_module(folder, runtime).to(choose_device(runtime)), runtime, report)


def load_module(folder: Path, runtime: Runtime, dtype: torch.dtype | None = None) -> Any:
    """Loads a checkpoint's language model onto the CPU, by default in the compute dtype."""
    return language_part(load_whole(folder, runtime, dtype))


def load_whole(folder: Path, runtime: Runtime, dtype: torch.dtype | None = None) -> Any:
    """Loads a checkpoint with any vision or audio tower that it has."""
    transformers_logging.disable_progress_bar()
    with reading(folder):
        loaded = auto_class(load_config(folder, runtime.trust_remote_code)).from_pretrained(
            folder,
            dtype=dtype or choose_dtype(runtime),
            use_safetensors=True,
            trust_remote_code=runtime.trust_remote_code,
            output_loading_info=True,
        )
        module, found = loaded
        used = set(language_part(module).state_dict(keep_vars=True).values())
    needed = {name for name, weight in module.state_dict(keep_vars=True).items() if weight in used}
    if missing := sorted(needed.intersection(found["missing_keys"])):
        raise InputError(f"{folder} lacks {len(missing)} of its weights, such as {missing[0]}.")
    return module


def auto_class(config: Any) -> Any:
    """The class that loads all of a checkpoint."""
    if "AutoModelForCausalLM" in (getattr(config, "auto_map", None) or ()):
        return AutoModelForCausalLM
    if _has_towers(config) and type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return AutoModelForImageTextToText
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise InputError(
            f"transformers has no causal language model for {config.name_or_path} "
            f"({config.model_type}), so it cannot be trained, and only vLLM may sample from it."
        )
    return AutoModelForCausalLM


def language_part(model: Any) -> Any:
    """A causal language model that shares the text layers of `model`, and has none of the rest."""
    if not _has_towers(model.config) or model.is_remote_code():
        return model
    if (decoder := model.get_decoder()).can_generate():
        return decoder
    with torch.device("meta"):
        text: Any = AutoModelForCausalLM.from_config(decoder.config, dtype=decoder.dtype)
    text.model, text.lm_head = decoder, model.get_output_embeddings()
    text.config, text.generation_config = decoder.config, model.generation_config
    return text.eval()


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


def _has_towers(config: Any) -> bool:
    text = config.get_text_config()
    return text is not config and type(text) in MODEL_FOR_CAUSAL_LM_MAPPING
