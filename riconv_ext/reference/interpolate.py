"""Inverse-distance interpolation."""

import torch
from torch import Tensor

from .gather import gather
from .knn import knn


def interpolate(
    values: Tensor,
    points: Tensor,
    queries: Tensor,
    k: int = 3,
    *,
    lengths: Tensor | None = None,
    query_lengths: Tensor | None = None,
    ptr: Tensor | None = None,
    query_ptr: Tensor | None = None,
) -> Tensor:
    distances, indices = knn(
        queries,
        points,
        k,
        query_lengths=query_lengths,
        lengths=lengths,
        query_ptr=query_ptr,
        ptr=ptr,
    )
    real = indices >= 0
    touching = real & (distances == 0)
    inverses = torch.where(real, 1 / torch.where(real & ~touching, distances, 1), 0)
    weights = torch.where(touching.any(-1, keepdim=True), touching, inverses)
    weights = weights / torch.where(real.any(-1, keepdim=True), weights.sum(-1, keepdim=True), 1)
    return (weights[..., None] * gather(values, indices)).sum(-2).to(values.dtype)
