"""Orders the viewpoints of a hemisphere into a continuous sequence."""

import math
from collections.abc import Iterable

Viewpoint = tuple[int, int]  # degrees: (from the pole, azimuth)


def order_by_great_circles(viewpoints: Iterable[Viewpoint]) -> list[Viewpoint]:
    """Order greedily by nearest neighbour, starting nearest the pole. Ties go to the lowest viewpoint."""
    remaining = sorted(viewpoints)
    order = [remaining.pop(0)]
    while remaining:
        order.append(
            min(
                remaining, key=lambda viewpoint: round(compute_great_circle_distance(order[-1], viewpoint), 9)
            )
        )
        remaining.remove(order[-1])
    return order


def compute_great_circle_distance(first: Viewpoint, second: Viewpoint) -> float:
    """The angle between two viewpoints, in radians."""
    return 2 * math.asin(min(1, math.dist(_to_unit_vector(first), _to_unit_vector(second)) / 2))


def _to_unit_vector(viewpoint: Viewpoint) -> tuple[float, float, float]:
    polar, azimuth = map(math.radians, viewpoint)
    return math.sin(polar) * math.cos(azimuth), math.sin(polar) * math.sin(azimuth), math.cos(polar)
