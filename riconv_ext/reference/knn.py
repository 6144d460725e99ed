"""k nearest neighbours."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .gather import gather
from .padding import is_real, lengths_of_queries, real_counts, zero_padding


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
