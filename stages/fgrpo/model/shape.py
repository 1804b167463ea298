"""A model's dimensions, read without loading it."""

import json
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from fgrpo.errors import InputError

_INDEX = "model.safetensors.index.json"


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    mlp: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    tied: bool = False
    context: int | None = None
    counted: int | None = None
    """The parameters in the weight files, where there are any."""

    @property
    def embeddings(self) -> int:
        return self.vocabulary * self.width * (1 if self.tied else 2)

    @property
    def parameters(self) -> int:
        """Unless they were counted, those of a Llama."""
        attention = 2 * (self.heads + self.kv_heads) * self.head_size
        layer = self.width * (attention + 3 * self.mlp + 2)
        return self.counted or self.layers * layer + self.embeddings + self.width

    def adapter_parameters(self, rank: int) -> int:
        attention = 2 * (self.heads + self.kv_heads) * self.head_size
        return rank * self.layers * (7 * self.width + attention + 3 * self.mlp)

    def forward_bytes(self, value_bytes: int) -> int:
        """What a pass without gradients holds for each token, at its peak."""
        return (6 * self.width + 3 * self.mlp) * value_bytes

    @property
    def attention_tokens(self) -> int:
        """The context at which attention takes as much arithmetic as the linear layers."""
        queries = self.heads * self.head_size
        weights = self.width * (2 * queries + 2 * self.kv_heads * self.head_size + 3 * self.mlp)
        return max(1, weights // max(1, 2 * queries))

    @property
    def cached_values(self) -> int:
        """Keys and values a token."""
        return 2 * self.layers * self.kv_heads * self.head_size


def read_shape(folder: Path) -> Shape:
    shape = shape_of(_read_json(folder / "config.json"))
    if missing_weights(folder):
        return shape
    return replace(shape, counted=sum(map(_count, _weight_files(folder))))


def shape_of(config: dict[str, Any]) -> Shape:
    if isinstance(text_config := config.get("text_config"), dict):
        config = config | text_config

    def number(*names: str) -> int:
        return next((config[name] for name in names if isinstance(config.get(name), int)), 0)

    width, heads = number("hidden_size", "n_embd"), number("num_attention_heads", "n_head")
    return Shape(
        layers=number("num_hidden_layers", "n_layer"),
        width=width,
        mlp=number("intermediate_size", "n_inner") or 4 * width,
        heads=heads,
        kv_heads=number("num_key_value_heads") or heads,
        head_size=number("head_dim") or width // max(1, heads),
        vocabulary=number("vocab_size"),
        tied=bool(config.get("tie_word_embeddings", True)),
        context=number("max_position_embeddings", "n_positions") or None,
    )


def missing_weights(folder: Path) -> list[str]:
    return [file.name for file in _weight_files(folder) if not file.is_file()]


def _weight_files(folder: Path) -> list[Path]:
    if (single := folder / "model.safetensors").exists() or not (folder / _INDEX).exists():
        return [single]
    if not isinstance(places := _read_json(folder / _INDEX).get("weight_map"), dict):
        raise InputError(f"{folder / _INDEX} has no weight_map.")
    return [folder / name for name in sorted(set(map(str, places.values())))]


def _count(file: Path) -> int:
    """Opening reads the header alone, and holds it against the file's length."""
    try:
        with safe_open(file, "numpy") as weights:
            names = weights.keys()
            return sum(prod(weights.get_slice(name).get_shape()) for name in names)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{file} is damaged or cut short ({error}). Fetch it again.") from None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} does not read as JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return content
