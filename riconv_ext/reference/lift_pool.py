"""The lift and its maximum over each bin."""

from typing import Any

from torch import Tensor

from ..groups import Groups
from .bin_pool import bin_pool
from .norm_relu import dense


def lift_pool(groups: Groups, lift: Any) -> Tensor:
    if groups.indices.dim() == 2:
        return lift_pool(Groups(*(part[None] for part in groups)), lift)[0]
    filled = groups.offsets[..., -1].flatten()
    rows = dense(dense(groups.features.flatten(0, 1), lift.hidden, filled), lift.output, filled)
    return bin_pool(rows.unflatten(0, groups.indices.shape[:2]), groups)
