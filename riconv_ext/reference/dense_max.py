"""A dense layer and its maximum over points."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from .norm_relu import dense


def dense_max(values: Tensor, layer: Any, *, lengths: Tensor | None = None) -> Tensor:
    return F.pad(dense(values, layer, lengths), (0, 0, 0, 1)).max(1).values
