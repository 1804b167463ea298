"""Fitting a model's training into memory: FSDP2 across ranks, and activation checkpointing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fgrpo.model.attention import LAYOUT, recomputed
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.own_forward import laid_out


def whole(tensor: Tensor) -> Tensor:
    """Gathers a sharded tensor, which every rank must then do in the same order."""
    gathered: Tensor = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    return gathered


def allow_recomputing(lm: LanguageModel) -> None:
    """Gives `lm.recompute_above` its effect. transformers' own switch would turn dropout on."""
    for block in _blocks(lm.module):
        block.forward = partial(_run_block, lm, block.forward)


def shard(lm: LanguageModel, device: torch.device, size: int) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import (
        MixedPrecisionPolicy,
        fully_shard,
        register_fsdp_forward_method,
    )

    module: Any = lm.module
    options: dict[str, Any] = {
        "mesh": init_device_mesh(device.type, (size,)),
        "mp_policy": MixedPrecisionPolicy(lm.dtype, torch.float32, cast_forward_inputs=False),
    }
    for block in _blocks(module):
        fully_shard(block, **options)
    # The embeddings and the head stay whole for a pass, since ranks call the head unequally often.
    fully_shard(module, reshard_after_forward=False, **options)
    module.as_one_pass = lambda compute: compute()
    register_fsdp_forward_method(module, "as_one_pass")

    def run(compute: Callable[[], Tensor]) -> Tensor:
        result: Tensor = module.as_one_pass(compute) if lm.shares_prompt else compute()
        if not torch.is_grad_enabled():
            module.reshard()  # or the whole copy would outlive the next update
        return result

    lm.run = run


def average_over_ranks(tensors: Sequence[Tensor]) -> None:
    """Replaces each tensor by the mean of its copies on all ranks, in one exchange."""
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    torch.distributed.all_reduce(flat)
    flat /= torch.distributed.get_world_size()
    for tensor, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(mean.view_as(tensor))


def _blocks(module: Any) -> list[nn.Module]:
    return [m for m in module.modules() if type(m).__name__ in (module._no_split_modules or ())]


def _run_block(lm: LanguageModel, forward: Callable[..., Any], *args: Any, **options: Any) -> Any:
    hidden = args[0] if args else options["hidden_states"]
    if hidden.shape[:-1].numel() <= lm.recompute_above:
        return forward(*args, **options)
    layout = LAYOUT.get()

    def again(*args: Any) -> Any:
        with laid_out(lm.module.config, layout):
            return forward(*args, **options)

    return recomputed(again, *args)
