"""The best pass@k that a method's checkpoints give at each pass@1."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

Point = tuple[float, float]
"""pass@1 and pass@k."""
Range = tuple[float, float]


def frontier(points: Iterable[Point]) -> list[Point]:
    """The upper convex hull, from the lowest pass@1 to the highest.

    A point on the line between two checkpoints is what giving each a share of the problems scores.
    """
    hull: list[Point] = []
    for x, y in dict(sorted(points)).items():
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2:]
            if (y1 - y0) * (x - x0) > (y - y0) * (x1 - x0):
                break
            hull.pop()
        hull.append((x, y))
    return hull


def shared_range(frontiers: Sequence[Sequence[Point]]) -> Range | None:
    """The pass@1 that every one of these frontiers spans."""
    low, high = max(hull[0][0] for hull in frontiers), min(hull[-1][0] for hull in frontiers)
    return (low, high) if low < high else None


def value_at(hull: Sequence[Sequence[float]], pass_at_1: float) -> float:
    if not hull[0][0] <= pass_at_1 <= hull[-1][0]:
        raise ValueError("a frontier is never extrapolated")
    xs, ys = zip(*hull, strict=True)
    return float(np.interp(pass_at_1, xs, ys))


def most_shared(ranges: Sequence[Range]) -> float:
    """The middle of the stretch that the most ranges cover; of several such, the highest."""
    middles = [(a + b) / 2 for a, b in pairwise(sorted({end for ends in ranges for end in ends}))]
    return max(middles, key=lambda x: (sum(low <= x <= high for low, high in ranges), x))
