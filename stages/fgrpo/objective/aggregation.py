"""From per-token values to one micro-batch's share of the mini-batch's objective.

Each function divides by totals of the whole mini-batch, so the shares add up to the same
number for any split, and responses that were skipped still count.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Totals(NamedTuple):
    tokens: int
    responses: int


def token_mean(values: Tensor, lengths: Tensor, totals: Totals) -> Tensor:
    """Every token weighs the same. `values` holds responses of `lengths`, end to end."""
    return values.sum() / totals.tokens


def sequence_mean(values: Tensor, lengths: Tensor, totals: Totals) -> Tensor:
    """Every response weighs the same."""
    # With the size given, a GPU is not waited for.
    return (
        values / lengths.repeat_interleave(lengths, output_size=len(values))
    ).sum() / totals.responses


AGGREGATIONS: dict[str, Callable[[Tensor, Tensor, Totals], Tensor]] = {
    "token_mean": token_mean,
    "sequence_mean": sequence_mean,
}
