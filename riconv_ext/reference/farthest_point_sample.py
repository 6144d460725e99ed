"""Farthest point sampling."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .gather import gather
from .packing import Packing
from .padding import is_real, real_counts


def farthest_point_sample(
    points: Tensor,
    count: int | Sequence[int] | Tensor,
    *,
    start: int | Tensor = 0,
    lengths: Tensor | None = None,
    ptr: Tensor | None = None,
) -> Tensor:
    packing, counts = Packing(points, lengths, ptr), torch.as_tensor(count, device=points.device)
    picks = _sample(
        packing.pad(points), max([0, *counts.view(-1).tolist()]), start, packing.lengths
    )
    wanted = (torch.arange(picks.shape[1], device=points.device) < counts.view(-1, 1)).expand_as(
        picks
    )
    return packing.renumber(picks)[wanted] if packing.is_flat else picks.masked_fill(~wanted, -1)


def _sample(points: Tensor, count: int, start: int | Tensor, lengths: Tensor | None) -> Tensor:
    counts = real_counts(points, lengths)
    picks = counts.new_full((len(points), count), -1)
    nearest = torch.where(is_real(points, lengths), math.inf, -1.0).to(points.dtype)
    pick = (counts - 1).clamp(max=start).clamp(min=0)[:, None]
    for step in range(min(count, points.shape[1])):
        picks[:, step] = torch.where(step < counts, pick[:, 0], -1)
        distances = (points.detach() - gather(points.detach(), pick)).square().sum(-1)
        nearest = torch.where(distances < nearest, distances, nearest).scatter(1, pick, -1.0)
        pick = nearest.argmax(1, keepdim=True)
    return picks
