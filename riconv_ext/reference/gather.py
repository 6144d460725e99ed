"""Picking rows by index."""

import math

import torch.nn.functional as F
from torch import Tensor


def gather(values: Tensor, indices: Tensor) -> Tensor:
    if values.dim() == 2:
        return gather(values[None], indices[None])[0]
    batch, size, channels = values.shape
    flat = indices.reshape(batch, math.prod(indices.shape[1:]), 1)
    spare = flat == -1
    if size == 0:
        values = F.pad(values, (0, 0, 0, 1))
    picked = values.gather(1, (flat + spare).expand(-1, -1, channels))
    return picked.masked_fill(spare, 0).view(*indices.shape, channels)
