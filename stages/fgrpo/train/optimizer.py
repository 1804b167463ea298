"""AdamW with gradient clipping, and all that it changes as named tensors."""

import math

import torch
from torch import Tensor, nn

from fgrpo.model.sharding import average_over_ranks, whole

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Optimizer:
    def __init__(
        self,
        module: nn.Module,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.01,
        max_grad_norm: float = 1.0,
        replicated: bool = False,
    ) -> None:
        """`replicated` says that each of several ranks holds all of `module`."""
        self._replicated = replicated
        self.parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self._max_grad_norm = max_grad_norm
        self._adam = torch.optim.AdamW(
            self.parameters.values(), betas=betas, weight_decay=weight_decay, fused=True
        )
        # Made now, so that a checkpoint can load into it, and vLLM sees what memory is left.
        for p in self.parameters.values():
            moments = {kind: torch.zeros_like(p) for kind in _MOMENTS}
            self._adam.state[p] = moments | {"step": torch.zeros((), device=p.device)}

    def step(self, lr: float) -> float:
        """Apply and clear the gradient, unless its norm, which is returned, is not finite."""
        for parameter in self.parameters.values():
            # AdamW passes over a missing gradient, but momentum and decay must still act.
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        if self._replicated:
            average_over_ranks([p.grad for p in self.parameters.values() if p.grad is not None])
        total = nn.utils.clip_grad_norm_(self.parameters.values(), self._max_grad_norm)
        if math.isfinite(norm := whole(total).item()):
            self._adam.param_groups[0]["lr"] = lr
            self._adam.step()
        self._adam.zero_grad()
        return norm

    @property
    def updates(self) -> int:
        return int(next(iter(self._adam.state.values()))["step"])

    @updates.setter
    def updates(self, count: int) -> None:
        for state in self._adam.state.values():
            state["step"].fill_(count)

    def tensors(self) -> dict[str, Tensor]:
        """The trained weights and their moments themselves, not copies."""
        return {
            f"{kind}/{name}": p.detach() if kind == "weight" else self._adam.state[p][kind]
            for name, p in self.parameters.items()
            for kind in ("weight", *_MOMENTS)
        }
