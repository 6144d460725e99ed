"""Farthest point sampling."""

import math

import torch
from torch import Tensor

from .gather import gather
from .padding import is_real, real_counts


def farthest_point_sample(
    points: Tensor, count: int, *, start: int | Tensor = 0, lengths: Tensor | None = None
) -> Tensor:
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
