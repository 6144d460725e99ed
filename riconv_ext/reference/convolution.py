"""Batch norm, the lift, pooling and the convolution itself."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..groups import Axis, Geometry, Groups
from ..layers import DenseLike, LiftLike, Norm
from .grouping import group
from .neighbors import gather
from .padding import is_real, lengths_of_queries, zero_padding


def norm_relu(values: Tensor, norm: Norm, *, lengths: Tensor | None = None) -> Tensor:
    real = is_real(values, lengths)
    rows = values[real]
    if norm.training and len(rows) < 2:  # torch refuses, but a ragged batch cannot be read back
        rows = (rows - rows) * norm.weight + norm.bias
    else:
        rows = norm(rows)
    return rows.new_zeros(values.shape).index_put((real,), rows.relu())


def _dense(values: Tensor, layer: DenseLike, lengths: Tensor | None) -> Tensor:
    return norm_relu(layer.linear(zero_padding(values, lengths)), layer.norm, lengths=lengths)


def dense_max(values: Tensor, layer: DenseLike, *, lengths: Tensor | None = None) -> Tensor:
    return F.pad(_dense(values, layer, lengths), (0, 0, 0, 1)).max(1).values


def bin_pool(values: Tensor, groups: Groups) -> Tensor:
    _, indices, offsets = groups
    rows = values if values.dim() == 4 else gather(values, indices)
    slots = torch.arange(indices.shape[2], device=indices.device)
    pooled = []
    for s in range(offsets.shape[2] - 1):
        inside = (offsets[..., s, None] <= slots) & (slots < offsets[..., s + 1, None])
        largest = rows.masked_fill(~inside[..., None], -math.inf).max(2).values
        pooled.append(torch.where(inside.any(2, keepdim=True), largest, 0))
    return torch.stack(pooled, 2)


def lift_pool(groups: Groups, lift: LiftLike) -> Tensor:
    filled = groups.offsets[..., -1].flatten()
    rows = _dense(_dense(groups.features.flatten(0, 1), lift.hidden, filled), lift.output, filled)
    return bin_pool(rows.unflatten(0, groups.indices.shape[:2]), groups)


def convolve(
    pooled: list[Tensor], weight: Tensor, bias: Tensor | None, lengths: Tensor | None
) -> Tensor:
    """Applies the weight to `[B, M, bins, C]` tensors, as if they were joined along C."""
    parts = weight.split([part.shape[3] for part in pooled], 1) if len(pooled) > 1 else (weight,)
    out = None if bias is None else bias.to(weight.dtype)
    for values, part in zip(pooled, parts, strict=True):
        rows, matrix = values.to(weight.dtype).flatten(2).flatten(0, 1), part.mT.flatten(1).T
        out = rows @ matrix if out is None else torch.addmm(out, rows, matrix)
    assert out is not None
    return zero_padding(out.unflatten(0, pooled[0].shape[:2]), lengths)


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
