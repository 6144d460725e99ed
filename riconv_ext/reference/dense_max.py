"""A dense layer and its maximum over points."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from .norm_relu import dense
from .packing import Packing


def dense_max(
    values: Tensor, layer: Any, *, lengths: Tensor | None = None, ptr: Tensor | None = None
) -> Tensor:
    packing = Packing(values, lengths, ptr)
    rows = dense(packing.pad(values), layer, packing.lengths)
    return packing.per_cloud(F.pad(rows, (0, 0, 0, 1)).max(1).values)
