"""The rotation-invariant convolution."""

from typing import Any

import torch
from torch import Tensor

from ..groups import Axis
from .bin_pool import bin_pool
from .group import group
from .lift_pool import lift_pool
from .padding import lengths_of_queries, zero_padding


def riconv(
    points: Tensor,
    features: Tensor | None,
    queries: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    k: int,
    radius: float | None = None,
    lift: Any | None = None,
    axis: Axis = "center",
    center: Tensor | None = None,
    geometry: str = "paper",
    frame: Tensor | None = None,
    lengths: Tensor | None = None,
    query_lengths: Tensor | None = None,
    ptr: Tensor | None = None,
    query_ptr: Tensor | None = None,
) -> Tensor:
    query_lengths = lengths_of_queries(queries, points, query_lengths, lengths)
    groups = group(
        points,
        queries,
        k=k,
        bins=weight.shape[2],
        radius=radius,
        axis=axis,
        center=center,
        geometry=geometry,
        frame=frame,
        lengths=lengths,
        query_lengths=query_lengths,
        ptr=ptr,
        query_ptr=query_ptr,
    )
    groups = groups._replace(features=groups.features.to(weight.dtype))
    pooled = [] if features is None else [bin_pool(features, groups)]
    pooled.append(bin_pool(groups.features, groups) if lift is None else lift_pool(groups, lift))
    channels = torch.cat([part.to(weight.dtype) for part in pooled], -1)
    out = torch.einsum("...sc,ocs->...o", channels, weight)
    out = out if bias is None else out + bias.to(out.dtype)
    return out if query_lengths is None else zero_padding(out, query_lengths)
