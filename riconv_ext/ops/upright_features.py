"""The rows that `models.SixWaysUp` lifts. It is private to that model."""

import torch
from torch import Tensor

from .. import native
from ..groups import Groups
from .gather import gather
from .registry import op


def upright_features(places: Tensor, queries: Tensor, groups: Groups, radii: Tensor) -> Tensor:
    """`[B, M, k, C + 8]`: each neighbour's row of `places`, its offset, and `groups.features`.

    Args:
        places: `[B, N, C]`, with C 4 or 8.
        queries: `[B, M, 4]`, from which the first four columns' offsets are taken.
        radii: `[B, M, 1, 1]`, the offsets' unit.
    """
    if native.has_kernels(places) and not (places.requires_grad and torch.is_grad_enabled()):
        return _upright_features(places, queries, radii, groups.indices, groups.features)
    neighbors = gather(places, groups.indices)
    offsets = (neighbors[..., :4] - queries[:, :, None]) / radii
    return torch.cat([neighbors, offsets, groups.features], 3)


@op()
def _upright_features(
    places: Tensor, queries: Tensor, radii: Tensor, indices: Tensor, invariant: Tensor
) -> Tensor:
    rows = native.empty(places, (*indices.shape, places.shape[2] + 8))
    native.launch(
        "upright_features", places,
        places=places, queries=queries, radii=radii, indices=indices, invariant=invariant,
        rows=rows,
    )  # fmt: skip
    return rows
