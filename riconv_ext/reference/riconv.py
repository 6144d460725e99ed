"""The rotation-invariant convolution."""

import torch
from torch import Tensor

from ..groups import Axis, Geometry
from ..layers import LiftLike
from ..padding import lengths_of_queries, zero_padding
from .bin_pool import bin_pool
from .group import group
from .lift_pool import lift_pool


def riconv(
    points: Tensor,
    features: Tensor | None,
    queries: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    k: int,
    lift: LiftLike | None = None,
    axis: Axis = "center",
    center: Tensor | None = None,
    geometry: Geometry = "paper",
    frame: Tensor | None = None,
    lengths: Tensor | None = None,
    query_lengths: Tensor | None = None,
) -> Tensor:
    query_lengths = lengths_of_queries(queries, points, query_lengths, lengths)
    groups = group(
        points,
        queries,
        k=k,
        bins=weight.shape[2],
        axis=axis,
        center=center,
        geometry=geometry,
        frame=frame,
        lengths=lengths,
        query_lengths=query_lengths,
    )
    groups = groups._replace(features=groups.features.to(weight.dtype))
    pooled = [] if features is None else [bin_pool(features, groups)]
    pooled.append(bin_pool(groups.features, groups) if lift is None else lift_pool(groups, lift))
    return convolve(pooled, weight, bias, query_lengths)


def convolve(
    pooled: list[Tensor], weight: Tensor, bias: Tensor | None, lengths: Tensor | None
) -> Tensor:
    """Applies the weight to `[B, M, bins, C]` tensors, as if they were joined along C."""
    batch, queries, bins, _ = pooled[0].shape
    parts = weight.split([part.shape[3] for part in pooled], 1) if len(pooled) > 1 else (weight,)
    out = None if bias is None else bias.to(dtype=weight.dtype)
    for values, part in zip(pooled, parts, strict=True):
        rows = values.to(dtype=weight.dtype).reshape(batch * queries, bins * values.shape[3])
        matrix = part.mT.flatten(1).T
        out = rows @ matrix if out is None else torch.addmm(out, rows, matrix)
    assert out is not None
    return zero_padding(out.view(batch, queries, weight.shape[0]), lengths)
