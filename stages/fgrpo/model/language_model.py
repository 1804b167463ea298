"""A transformers causal model, set up for this package's sampler and trainer."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from math import inf
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from fgrpo.model import decoder, mixers, probe
from fgrpo.model.attention import Layout
from fgrpo.model.own_forward import OwnForward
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
        self.shape = shape_of(module.config.to_dict())
        self.recompute_above: float = inf
        """A pass of more tokens recomputes its blocks for the gradient, to save memory."""
        self.compiles = False
        self.logits_at_once = LOGITS_AT_ONCE
        self.vocab_size: int = module.config.get_text_config().vocab_size
        self.head: Callable[[Tensor], Tensor] = module.get_output_embeddings()
        self._embeddings: Any = module.get_input_embeddings()
        self._own: OwnForward | None = None
        self.is_hybrid = False
        self.obstacle = self._try_fast_path() if share_prompt else None
        """Why the model cannot take the fast path."""
        self.shares_prompt = share_prompt and self.obstacle is None

    @property
    def has_llama_blocks(self) -> bool:
        return self.shares_prompt and self._own is None

    @property
    def device(self) -> torch.device:
        return torch.device(self._embeddings.weight.device)

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed)

    def hidden_states(
        self,
        ids: Tensor,
        positions: Tensor,
        layout: Layout,
        wanted: decoder.Wanted | None = None,
        compile_blocks: bool = False,
    ) -> Tensor:
        """The last layer's states of the `wanted` tokens, for the model's `head`."""
        if not self._own:
            body = self.module.base_model
            return decoder.hidden_states(
                body, ids, positions, layout.attend, wanted, compile_blocks
            )
        hidden = self._own.hidden_states(ids, positions, layout)
        return hidden if wanted is None else hidden[wanted]

    def _try_fast_path(self) -> str | None:
        try:
            if decoder.suits(self.module):
                decoder.install(self.module)
            else:
                self._own, self.is_hybrid = OwnForward(self.module), mixers.install(self.module)
                self.head = self._own.head
            with torch.no_grad():
                return probe.difference(
                    self.module, lambda *row: self.head(self.hidden_states(*row))
                )
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a model's own code can fail in any way
            return f"it cannot run with a shared prompt ({error})"

    def describe(self) -> dict[str, object]:
        """What really ran, for the manifest."""
        return {
            "device": str(self.device),
            "dtype": str(self.dtype).removeprefix("torch."),
            "sampler": "shared_prompt" if self.shares_prompt else "plain",
        }
