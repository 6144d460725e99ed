"""Sampling, neighbour search and picking by index."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .padding import is_real, lengths_of_queries, real_counts, zero_padding


def gather(values: Tensor, indices: Tensor) -> Tensor:
    batch, size, channels = values.shape
    flat = indices.reshape(batch, math.prod(indices.shape[1:]), 1)
    spare = flat == -1
    if size == 0:
        values = F.pad(values, (0, 0, 0, 1))
    picked = values.gather(1, (flat + spare).expand(-1, -1, channels))
    return picked.masked_fill(spare, 0).view(*indices.shape, channels)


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


def knn(
    queries: Tensor,
    points: Tensor,
    k: int,
    *,
    query_lengths: Tensor | None = None,
    lengths: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    query_lengths = lengths_of_queries(queries, points, query_lengths, lengths)
    # Padding becomes NaN, which sorts last, and after real points that are NaN.
    visible = points.detach().masked_fill(~is_real(points, lengths)[..., None], math.nan)
    order = [
        (some[:, :, None] - visible[:, None]).square().sum(-1).argsort(stable=True)[..., :k].clone()
        for some in queries.detach().split(max(1, 2**24 // max(1, points.numel())), 1)
    ]
    indices = F.pad(torch.cat(order, 1), (0, max(0, k - points.shape[1])))
    filled = torch.arange(k, device=points.device) < real_counts(points, lengths)[:, None, None]
    asked = is_real(queries, query_lengths)[..., None]
    indices = torch.where(filled & asked, indices, -1)
    offsets = gather(points, indices) - zero_padding(queries, query_lengths)[:, :, None]
    distances = torch.where(filled[..., None], offsets, 0).square().sum(-1)
    return torch.where(asked, torch.where(filled, distances, math.inf), 0), indices
