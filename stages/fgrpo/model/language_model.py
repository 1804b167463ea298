"""A transformers causal model, set up for this package's sampler and trainer."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from math import inf
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from fgrpo.model import decoder
from fgrpo.model.attention import Attend
from fgrpo.model.shape import shape_of

LOGITS_AT_ONCE = 2**25
"""What scoring holds, unless a GPU has room for more."""


class LanguageModel:
    def __init__(
        self, module: PreTrainedModel, dtype: torch.dtype = torch.float32, share_prompt: bool = True
    ) -> None:
        """`dtype` is that of the arithmetic, which can be lower than that of the weights."""
        # Dropout stays off, or the sampler and the trainer would see different policies.
        self.module = module.eval()
        self.dtype, self.mixed = dtype, dtype != module.dtype
        self.run: Callable[[Callable[[], Tensor]], Tensor] = lambda compute: compute()
        """Wraps each scoring pass. Sharding replaces it, to gather the weights."""
        self._body: Any = module.base_model
        self.obstacle = decoder.obstacle_to_sharing(module.config)
        self.shares_prompt = share_prompt and self.obstacle is None
        if self.shares_prompt:
            decoder.install(module)
        self.shape = shape_of(module.config.to_dict())
        self.recompute_above: float = inf
        """A pass of more tokens recomputes its blocks for the gradient, to save memory."""
        self.compiles = False
        self.logits_at_once = LOGITS_AT_ONCE
        self.vocab_size: int = module.config.get_text_config().vocab_size
        self.head: Callable[[Tensor], Tensor] = module.get_output_embeddings()
        self._embeddings: Any = module.get_input_embeddings()

    @property
    def device(self) -> torch.device:
        return torch.device(self._embeddings.weight.device)

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed)

    def hidden_states(
        self,
        ids: Tensor,
        positions: Tensor,
        attend: Attend,
        wanted: decoder.Wanted | None = None,
        compile_blocks: bool = False,
    ) -> Tensor:
        """The last layer's states of the `wanted` tokens, laid out as `attend` expects."""
        hidden = self._body.embed_tokens(ids)
        turn = decoder.rotation(self._body.rotary_emb, positions)
        *blocks, last = self._body.layers
        for block in blocks:
            hidden = block(hidden, turn, attend, None, compile_blocks)
        # The last block is never compiled: it has other shapes, and would be compiled again.
        return decoder.norm(self._body.norm, last(hidden, turn, attend, wanted))

    def describe(self) -> dict[str, object]:
        """What really ran, for the manifest."""
        return {
            "device": str(self.device),
            "dtype": str(self.dtype).removeprefix("torch."),
            "sampler": "shared_prompt" if self.shares_prompt else "plain",
        }
