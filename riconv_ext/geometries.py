"""The geometries: which features describe each neighbour. To add one, add it here."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor

Geometry = Literal["paper", "principal", "distances", "angles", "coordinates"]


class Neighbors(NamedTuple):
    """What a geometry can derive its features from."""

    features: Tensor  # [B, M, k, 4]: the paper's rotation-invariant features
    positions: Callable[[], Tensor]  # [B, M, k, 3]
    queries: Tensor  # [B, M, 1, 3]
    center: Tensor | None  # [B, 1, 1, 3], or a packed batch's [1, M, 1, 3]


class Features(NamedTuple):
    width: int
    needs_center: bool = False
    needs_frame: bool = False  # the kernel then writes the principal features after the paper's
    derive: Callable[[Neighbors], Tensor] | None = None  # None takes the kernel's as they are


def _coordinates(neighbors: Neighbors) -> Tensor:
    assert neighbors.center is not None
    positions = neighbors.positions()
    return torch.cat([positions - neighbors.queries, positions - neighbors.center], -1)


GEOMETRIES: dict[Geometry, Features] = {
    "paper": Features(4),
    "principal": Features(12, needs_center=True, needs_frame=True),
    "distances": Features(2, derive=lambda neighbors: neighbors.features[..., :2]),
    "angles": Features(2, derive=lambda neighbors: neighbors.features[..., 2:]),
    "coordinates": Features(6, needs_center=True, derive=_coordinates),
}
