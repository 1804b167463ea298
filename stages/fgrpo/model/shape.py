"""A model's dimensions, read without loading it."""

import json
import re
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from fgrpo.errors import InputError

INDEX = "model.safetensors.index.json"
_ORIGINAL = "original_max_position_embeddings"
LONGROPE = (
    " Beyond that its LongRoPE switches factors for the whole sequence, so sampling and scoring "
    "would disagree."
)
QUANTIZED = "a quantized model can be evaluated, but not trained. Train the unquantized one."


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
    longrope: bool = False
    """If so, `context` ends where its factors switch."""
    counted: int | None = None
    """The language model's parameters in the weight files, where there are any."""
    counted_adapters: int | None = None
    untrained: int = 0
    """The files' other parameters, such as a vision tower's."""
    quantized: bool = False
    experts: int = 0
    """The width of all the experts of a layer. `mlp` is the width that one token goes through."""
    active_experts: int = 0
    other_layers: int = 0
    """Those that have no attention."""
    state_values: int = 0
    """The recurrent state of one sample, in all layers."""

    @property
    def embeddings(self) -> int:
        return self.vocabulary * self.width * (1 if self.tied else 2)

    @property
    def parameters(self) -> int:
        """Unless they were counted, those of a Llama or a Mixtral."""
        attention = 2 * (self.heads + self.kv_heads) * self.head_size
        layer = self.width * (attention + 3 * (self.experts or self.mlp) + 2)
        return self.counted or self.layers * layer + self.embeddings + self.width

    def adapter_parameters(self, rank: int) -> int:
        attention = 2 * (self.heads + self.kv_heads) * self.head_size
        layer = 7 * self.width + attention + 3 * self.mlp
        return rank * (self.counted_adapters or self.layers * layer)

    def forward_bytes(self, value_bytes: int) -> int:
        """What a pass without gradients holds for each token, at its peak."""
        return ((6 + 2 * self.active_experts) * self.width + 3 * self.mlp) * value_bytes

    @property
    def attention_tokens(self) -> int:
        """The context at which attention takes as much arithmetic as the linear layers."""
        queries = self.heads * self.head_size
        weights = self.width * (2 * queries + 2 * self.kv_heads * self.head_size + 3 * self.mlp)
        attending = self.layers - self.other_layers
        return max(1, self.layers * weights // max(1, 2 * queries * attending))

    @property
    def cached_values(self) -> int:
        """Keys and values a token."""
        return 2 * (self.layers - self.other_layers) * self.kv_heads * self.head_size


def read_shape(folder: Path) -> Shape:
    shape = shape_of(_read_json(folder / "config.json"))
    if missing_weights(folder):
        return shape
    stored = stored_tensors(folder)
    part = "language_model.|^lm_head" if "language_model." in "".join(stored) else r"^(?!mtp\.)"
    own = {name: size for name, (size, _) in stored.items() if re.search(part, name)}
    counted = sum(map(prod, own.values()))
    kinds = {kind for name, (_, kind) in stored.items() if name.endswith("weight")}
    return replace(
        shape,
        counted=counted,
        counted_adapters=sum(_adapter_parameters(name, size) for name, size in own.items()),
        untrained=sum(prod(size) for size, _ in stored.values()) - counted,
        quantized=shape.quantized or not kinds <= {"F64", "F32", "F16", "BF16"},
    )


def shape_of(config: dict[str, Any]) -> Shape:
    if isinstance(text_config := config.get("text_config"), dict):
        config = config | text_config

    def number(*names: str) -> int:
        return next((config[name] for name in names if isinstance(config.get(name), int)), 0)

    # A size under an unknown name counts as 1, which leaves estimates low and refuses nothing.
    width = number("hidden_size", "n_embd", "d_model") or 1
    heads = number("num_attention_heads", "n_head", "n_heads") or 1
    kinds = config.get("layer_types") or config.get("layers_block_type")
    kinds = kinds or config.get("hybrid_override_pattern") or ()
    layers = number("num_hidden_layers", "n_layer", "n_layers") or len(kinds) or 1
    recurrent = sum(bool(re.match("linear|mamba|M", str(kind))) for kind in kinds)
    other = recurrent + sum(kind in ("conv", "mlp", "moe", "E", "-") for kind in kinds)
    if not kinds and (interval := number("full_attention_interval")):
        recurrent = other = layers - layers // interval
    state = number("linear_num_value_heads", "mamba_num_heads", "mamba_n_heads")
    state *= number("linear_value_head_dim", "mamba_head_dim", "mamba_d_head")
    state *= number("linear_key_head_dim", "ssm_state_size", "mamba_d_state")
    mlp = number("intermediate_size", "n_inner") or 4 * width
    experts = number("num_experts", "num_local_experts", "n_routed_experts")
    active = number("num_experts_per_tok", "top_k_experts") if experts > 1 else 0
    expert = number("moe_intermediate_size") or mlp
    shared = number("shared_expert_intermediate_size") or number("n_shared_experts") * expert
    rope = config.get("rope_parameters") or config.get("rope_scaling")
    rope = rope if isinstance(rope, dict) else {}
    longrope = rope.get("rope_type", rope.get("type")) in ("longrope", "su")
    original = number(_ORIGINAL) or rope.get(_ORIGINAL)
    return Shape(
        layers=layers,
        width=width,
        mlp=active * expert + shared if active else mlp,
        heads=heads,
        kv_heads=number("num_key_value_heads") or heads,
        head_size=number("head_dim") or max(1, width // heads),
        vocabulary=number("vocab_size"),
        tied=bool(config.get("tie_word_embeddings", True)),
        context=(original if longrope else number("max_position_embeddings", "n_positions"))
        or None,
        longrope=longrope,
        quantized=bool(config.get("quantization_config")),
        experts=experts * expert + shared if active else 0,
        active_experts=active,
        other_layers=other,
        state_values=recurrent * state,
    )


def missing_weights(folder: Path) -> list[str]:
    return [file.name for file in weight_files(folder) if not file.is_file()]


def weight_files(folder: Path) -> list[Path]:
    if (single := folder / "model.safetensors").exists() or not (folder / INDEX).exists():
        return [single]
    if not isinstance(places := _read_json(folder / INDEX).get("weight_map"), dict):
        raise InputError(f"{folder / INDEX} has no weight_map.")
    return [folder / name for name in sorted(set(map(str, places.values())))]


def stored_tensors(folder: Path) -> dict[str, tuple[list[int], str]]:
    """Each one's size and dtype. Only the headers are read, and held against the files' lengths."""
    found = {}
    for file in weight_files(folder):
        try:
            with safe_open(file, "numpy") as weights:
                for name in list(weights.keys()):
                    tensor = weights.get_slice(name)
                    found[name] = tensor.get_shape(), tensor.get_dtype()
        except (OSError, SafetensorError) as error:
            raise InputError(f"{file} is damaged or cut short ({error}). Fetch it again.") from None
    return found


def _adapter_parameters(name: str, size: list[int]) -> int:
    """At rank 1. peft fuses an expert's first two layers, and gives the pair twice the rank."""
    if len(size) != 2 or not re.search(r"\.\d+\..*weight$", name):
        return 0
    return sum(size) + size[0] * bool(re.search(r"experts\.\d+\.(gate_proj|up_proj|w[13])", name))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} does not read as JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return content
