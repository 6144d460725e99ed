"""Neighbour searches."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .gather import gather
from .packing import Packing, packings_of_search
from .padding import is_real, real_counts, zero_padding


def knn(
    queries: Tensor,
    points: Tensor,
    k: int,
    *,
    radius: float | None = None,
    query_lengths: Tensor | None = None,
    lengths: Tensor | None = None,
    query_ptr: Tensor | None = None,
    ptr: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    packings = packings_of_search(queries, points, query_lengths, lengths, query_ptr, ptr)
    return _search(queries, points, *packings, k, radius, by_index=False)


def ball_query(
    queries: Tensor,
    points: Tensor,
    radius: float,
    k: int,
    *,
    query_lengths: Tensor | None = None,
    lengths: Tensor | None = None,
    query_ptr: Tensor | None = None,
    ptr: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    packings = packings_of_search(queries, points, query_lengths, lengths, query_ptr, ptr)
    return _search(queries, points, *packings, k, radius, by_index=True)


def radius_search(
    queries: Tensor,
    points: Tensor,
    radius: float,
    *,
    query_ptr: Tensor | None = None,
    ptr: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    everything = max(1, len(points))
    distances, indices = ball_query(
        queries, points, radius, everything, query_ptr=query_ptr, ptr=ptr
    )
    inside = indices >= 0
    return distances[inside], indices[inside], F.pad(inside.sum(1).cumsum(0), (1, 0))


def _search(
    queries: Tensor,
    points: Tensor,
    asking: Packing,
    searched: Packing,
    k: int,
    radius: float | None,
    by_index: bool,
) -> tuple[Tensor, Tensor]:
    queries, points = asking.pad(queries), searched.pad(points)
    # Padding becomes NaN, which sorts last, and after real points that are NaN.
    visible = points.detach().masked_fill(~is_real(points, searched.lengths)[..., None], math.nan)
    orders, counts = [], []
    for some in queries.detach().split(max(1, 2**24 // max(1, points.numel())), 1):
        squared = (some[:, :, None] - visible[:, None]).square().sum(-1)
        count = real_counts(points, searched.lengths)[:, None].expand(some.shape[:2])
        if radius is not None:
            inside = squared < squared.new_tensor(radius).square()
            count, squared = inside.sum(2), (~inside).byte() if by_index else squared
        orders.append(squared.argsort(stable=True)[..., :k].clone())
        counts.append(count)
    indices = F.pad(torch.cat(orders, 1), (0, max(0, k - points.shape[1])))
    filled = torch.arange(k, device=points.device) < torch.cat(counts, 1)[..., None]
    asked = is_real(queries, asking.lengths)[..., None]
    indices = torch.where(filled & asked, indices, -1)
    offsets = gather(points, indices) - zero_padding(queries, asking.lengths)[:, :, None]
    distances = torch.where(filled[..., None], offsets, 0).square().sum(-1)
    distances = torch.where(asked, torch.where(filled, distances, math.inf), 0)
    return asking.unpad(distances), asking.unpad(searched.renumber(indices))
