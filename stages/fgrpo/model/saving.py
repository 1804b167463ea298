"""Giving a model's weights back in the form of the checkpoint that it was loaded from.

transformers renames and fuses tensors on loading, and leaves out those that it has no use for.
"""

import re
import shutil
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import torch
from huggingface_hub import split_torch_state_dict_into_shards
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import core_model_loading as conversion
from transformers.conversion_mapping import get_model_conversion_mapping

from fgrpo.files import to_json, write_text
from fgrpo.model.codec import load_config
from fgrpo.model.loading import auto_class, language_part
from fgrpo.model.narrowing import set_dtype
from fgrpo.model.shape import INDEX, stored_tensors, weight_files
from fgrpo.model.source import SMALL_FILES

_NOT_COPIED = re.compile(r".*\.index\.json|(adapter_config|params|trainer_state|.*_results)\.json")
"""These describe other weights, or how they were trained."""


class StoredForm:
    def __init__(self, folder: Path, trusted: bool) -> None:
        """Reads no weights."""
        self._folder, config = folder, load_config(folder, trusted)
        with torch.device("meta"):
            self._model = model = auto_class(config).from_config(config, trust_remote_code=trusted)
        paths = {module: path for path, module in model.named_modules()}
        self._places = {name: paths[m] for name, m in language_part(model).named_children()}
        steps, self._state = get_model_conversion_mapping(model), model.state_dict()
        renamings = [step for step in steps if isinstance(step, conversion.WeightRenaming)]
        converters = [step for step in steps if isinstance(step, conversion.WeightConverter)]
        self._loaded_as = {
            name: conversion.rename_source_key(
                name, renamings, converters, model.base_model_prefix, self._state
            )
            for name in stored_tensors(folder)
        }
        self._renamed = {new: old for old, (new, fused) in self._loaded_as.items() if not fused}
        model._weight_conversions = [step for step in steps if step.was_used()]

    def full_name(self, name: str) -> str:
        """What the whole model calls a layer or a weight of its language model."""
        first, dot, rest = name.partition(".")
        return name if name in self._state else self._places.get(first, first) + dot + rest

    def convert(self, weights: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
        """From a `state_dict` to the checkpoint's tensors, holding one block at a time."""
        for _, block in groupby(weights, lambda item: re.findall(r"\d+", item[0])[:1]):
            full = {self.full_name(name): weight for name, weight in block}
            yield from ((self._renamed[n], w) for n, w in full.items() if n in self._renamed)
            rest = {name: weight for name, weight in full.items() if name not in self._renamed}
            yield from conversion.revert_weight_conversion(self._model, rest).items()

    def save(self, weights: dict[str, Tensor], dtype: torch.dtype, folder: Path) -> None:
        """Writes a copy of the checkpoint in which `weights` take the place of its own."""
        weights = {self.full_name(name): weight for name, weight in weights.items()}
        tensors = {
            name: tensor
            for file in weight_files(self._folder)
            for name, tensor in load_file(file).items()  # mapped, and not yet read
            if self._loaded_as[name][0] not in weights
        }
        for copy, source in self._model.all_tied_weights_keys.items():
            if {copy, source} <= weights.keys() and weights[copy].equal(weights[source]):
                del weights[copy]
        tensors |= self.convert(weights.items())
        kinds = (*SMALL_FILES, "additional_chat_templates/*")
        for file in (file for kind in kinds for file in self._folder.glob(kind)):
            if file.is_file() and not _NOT_COPIED.fullmatch(file.name):
                target = folder / file.relative_to(self._folder)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
        set_dtype(folder, str(dtype).removeprefix("torch."))
        shards = split_torch_state_dict_into_shards(tensors)
        for name, held in shards.filename_to_tensors.items():
            save_file({n: tensors[n].contiguous() for n in held}, folder / name, {"format": "pt"})
        if shards.is_sharded:
            index = {"metadata": shards.metadata, "weight_map": shards.tensor_to_filename}
            write_text(folder / INDEX, to_json(index))
