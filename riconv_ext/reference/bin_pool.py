"""The maximum over each bin."""

import math

import torch
from torch import Tensor

from ..groups import Groups
from .gather import gather


def bin_pool(values: Tensor, groups: Groups) -> Tensor:
    _, indices, offsets = groups
    if indices.dim() == 2:
        return bin_pool(values[None], Groups(*(part[None] for part in groups)))[0]
    rows = values if values.dim() == 4 else gather(values, indices)
    slots = torch.arange(indices.shape[2], device=indices.device)
    pooled = []
    for s in range(offsets.shape[2] - 1):
        inside = (offsets[..., s, None] <= slots) & (slots < offsets[..., s + 1, None])
        largest = rows.masked_fill(~inside[..., None], -math.inf).max(2).values
        pooled.append(torch.where(inside.any(2, keepdim=True), largest, 0))
    return torch.stack(pooled, 2)
