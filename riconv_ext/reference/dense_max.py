"""A dense layer and its maximum over points."""

import torch.nn.functional as F
from torch import Tensor

from ..layers import DenseLike
from .norm_relu import dense


def dense_max(values: Tensor, layer: DenseLike, *, lengths: Tensor | None = None) -> Tensor:
    return F.pad(dense(values, layer, lengths), (0, 0, 0, 1)).max(1).values
