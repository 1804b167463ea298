"""The memory that an update takes, and the largest passes that a GPU has room for."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from fgrpo.config.runtime import Runtime
from fgrpo.model.language_model import LOGITS_AT_ONCE
from fgrpo.model.sequences import PASS_TOKENS
from fgrpo.model.shape import Shape

_FULL_PASS_VALUES = 2**25
"""Tokens times width. A larger pass is no faster."""
_MOST_LOGITS, _BYTES_A_LOGIT = 2**29, 14
_SHARE_OF_FREE_MEMORY = 0.85
_TOKENS_A_STATE = 5
"""For so many tokens, transformers' recurrent layers keep about their state's size in float32."""


class Passes(NamedTuple):
    tokens: int
    recompute_above: float
    """A pass of more tokens recomputes its blocks. One long response can make such a pass."""
    logits: int = LOGITS_AT_ONCE


@dataclass(frozen=True)
class Footprint:
    shape: Shape
    value_bytes: int
    """Of the compute dtype."""
    mixed: bool
    """Whether the weights are float32, and the compute dtype is narrower."""
    trained: int
    """The parameters that get a gradient."""
    shards: int = 1
    adapts_experts: bool = False

    @property
    def fixed_bytes(self) -> int:
        """What an update adds beside its passes: gradients, and weights in the compute dtype."""
        if self.shards > 1:  # the embeddings and their gradient are whole during a pass
            return 4 * self.trained // self.shards + self.shape.embeddings * (self.value_bytes + 4)
        return 4 * self.trained + self.mixed * self.shape.parameters * self.value_bytes

    def pass_bytes(self, passes: Passes, tokens: int) -> int:
        """The peak of one pass of so many tokens."""
        logits = min(passes.logits, tokens * self.shape.vocabulary)
        recomputed = tokens > passes.recompute_above
        held = tokens * self._token_bytes(recomputed) + self._expert_bytes(recomputed)
        return held + _BYTES_A_LOGIT * logits

    def fit(self, runtime: Runtime, free: int | None) -> Passes:
        """The fastest passes within a GPU's `free` bytes. On a CPU that is None."""
        tokens, recompute = runtime.micro_batch_tokens, runtime.activation_checkpointing
        if free is None:
            return Passes(tokens or PASS_TOKENS, 0 if recompute else inf)
        usable = int(_SHARE_OF_FREE_MEMORY * (free - self.fixed_bytes))
        logits = max(LOGITS_AT_ONCE, min(_MOST_LOGITS, usable // 8 // _BYTES_A_LOGIT))
        usable -= _BYTES_A_LOGIT * logits
        plain, recomputed = (
            max(1, (usable - self._expert_bytes(how)) // self._token_bytes(how))
            for how in (False, True)
        )
        above = plain if recompute is None else 0 if recompute else inf
        if recompute is None:  # it costs a third more arithmetic, which is better than small passes
            recompute = plain < self._full_pass // 4
        return Passes(
            tokens or min(self._full_pass, recomputed if recompute else plain), above, logits
        )

    def is_ample(self, passes: Passes, longest: int) -> bool:
        """Whether more memory would hardly speed these passes up."""
        recomputes = max(passes.tokens, longest) > passes.recompute_above
        return passes.tokens >= self._full_pass // 2 and not recomputes

    @property
    def _full_pass(self) -> int:
        return _FULL_PASS_VALUES // self.shape.width

    def _expert_bytes(self, recomputed: bool) -> int:
        """peft adds the adapters to a copy of the experts, which has a gradient of its own."""
        layer = 3 * self.shape.width * self.shape.experts * self.value_bytes
        return self.adapts_experts * layer * (2 if recomputed else self.shape.layers + 1)

    def _token_bytes(self, recomputed: bool) -> int:
        shape, size = self.shape, self.value_bytes
        residual = shape.width * (4 if self.mixed and self.shards == 1 else size)
        attention = (shape.heads + shape.kv_heads) * shape.head_size
        block = 3 * residual + (3 * shape.width + 3 * attention + 3 * shape.mlp) * size
        block += 3 * shape.active_experts * shape.width * size
        scans = 4 * shape.state_values // _TOKENS_A_STATE
        kept = shape.layers * residual if recomputed else shape.layers * block + scans
        # The backward pass of one block adds its gradients to what the block has kept.
        return kept + 3 * (block + scans // (shape.other_layers or shape.layers)) // 2
