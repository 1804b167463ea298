"""Sampling from a model that this process holds."""

from dataclasses import dataclass
from pathlib import Path

from fgrpo.config.runtime import Runtime
from fgrpo.model.codec import Codec, load_codec
from fgrpo.model.devices import choose_device
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.loading import load_module, prepare_model
from fgrpo.progress import Reporter
from fgrpo.sampling.engine import Engine
from fgrpo.sampling.torch_sampler import BATCH_ROWS, TorchSampler


@dataclass(frozen=True)
class LocalEngine(Engine):
    """An engine that samples from a model of this process."""

    lm: LanguageModel


def load_local_engine(folder: Path, runtime: Runtime, report: Reporter) -> LocalEngine:
    codec = load_codec(folder, runtime.trust_remote_code)
    module = load_module(folder, runtime)
    return local_engine(
        prepare_model(module.to(choose_device(runtime)), runtime, report), codec, runtime
    )


def local_engine(lm: LanguageModel, codec: Codec, runtime: Runtime) -> LocalEngine:
    return LocalEngine(
        codec, TorchSampler(lm, codec.stop_ids, runtime.sample_batch or BATCH_ROWS), lm
    )
