"""The rotation-invariant convolution: group, lift, pool, then one matrix product."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..geometries import Geometry
from ..groups import Axis, Groups
from ..padding import zero_padding
from . import checks, search
from .bin_pool import bin_pool
from .clouds import Clouds
from .group import find_groups, read_binning
from .index import Index
from .lift_pool import pool_with_lift
from .pool_neighbors import pool_neighbors
from .precision import cast


def riconv(
    points: Tensor | Index,
    features: Tensor | None,
    queries: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    k: int,
    radius: float | None = None,
    lift: nn.Module | None = None,
    axis: Axis = "center",
    center: Tensor | None = None,
    geometry: Geometry = "paper",
    frame: Tensor | None = None,
    lengths: Tensor | None = None,
    query_lengths: Tensor | None = None,
    ptr: Tensor | None = None,
    query_ptr: Tensor | None = None,
) -> Tensor:
    """Convolves a cloud's features at each query, whatever the cloud's rotation.

    Args:
        points: `[B, N, 3]`.
        features: `[B, N, C_in]`, or None.
        queries: `[B, M, 3]`, or None for every point.
        weight: `[C_out, C_in + L, bins]`, the features' channels first. L is the lift's
            `out_channels`, or without a lift the geometry's number of features.
        bias: `[C_out]`.
        k: how many neighbours each query has.
        radius: take only the neighbours that are nearer than this.
        lift: a `riconv_ext.nn.Lift`, applied to each neighbour's geometric features.
        axis: cut the bins along the line to `center`, or along the "local" one to the neighbours'
            mean, which suits scenes.
        center: `[B, 3]`; the mean of `points` by default.
        geometry: "paper" (4 features), "principal" (12), or an ablation: "distances" (2),
            "angles" (2), "coordinates" (6, not invariant).
        frame: `[B, 3, 3]` for "principal"; the `principal_frame` of `points` by default.
        lengths, query_lengths: `[B]`, how many of each padded cloud are real. Queries that have
            the points' shape, and are not `points` itself, need their own.
        ptr, query_ptr: `[B + 1]`, where each cloud starts, for packed tensors with no batch axis.

    Returns:
        `[B, M, C_out]` in the weight's dtype, and 0 for padded queries.
    """
    asked, searched = read_clouds(points, queries, lengths, query_lengths, ptr, query_ptr)
    if features is not None:
        features = searched.read_rows("features", features, "C_in")
    options = k, radius, axis, center, geometry, frame
    return asked.as_given(convolve(asked, searched, features, weight, bias, lift, *options))


def read_clouds(
    points: Tensor | Index,
    queries: Tensor | None,
    lengths: Tensor | None,
    query_lengths: Tensor | None,
    ptr: Tensor | None,
    query_ptr: Tensor | None,
) -> tuple[Clouds, Clouds]:
    """The queries and the points."""
    asked, searched = search.read(
        points if queries is None else queries, points, query_lengths, lengths, query_ptr, ptr, 3
    )
    if searched.lengths is None or asked.lengths is not None:
        return asked, searched
    if asked.points.shape[1] == searched.points.shape[1] > 0:
        raise ValueError(
            "these queries have the shape of the padded points, so their padding could enter the "
            "batch's statistics: pass query_lengths, which is `lengths` for a copy of the points"
        )
    return asked, searched


def convolve(
    asked: Clouds,
    searched: Clouds,
    features: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    lift: nn.Module | None,
    k: int,
    radius: float | None,
    axis: Axis,
    center: Tensor | None,
    geometry: Geometry,
    frame: Tensor | None,
) -> Tensor:
    """`riconv`, with the batch axis, for checked features."""
    points = searched.points
    checks.tensor("weight", weight, ("C_out", "C_in + L", "bins"), points)
    if bias is not None:
        checks.tensor("bias", bias, (weight.shape[0],), points)
        bias = cast(bias, weight.dtype)
    binning = read_binning(
        asked, searched, k, weight.shape[2], radius, axis, center, geometry, frame
    )
    pooled = pool_neighbors(binning, geometry, lift, features)
    if pooled is None:
        pooled = _pool_groups(find_groups(asked, searched, binning, geometry), lift, features)
    if weight.shape[1] != pooled.shape[3]:
        channels = 0 if features is None else features.shape[2]
        source = "the geometry, since there is no lift" if lift is None else "the lift"
        raise ValueError(
            f"weight must have shape [C_out, {pooled.shape[3]}, bins], not {list(weight.shape)}: "
            f"{channels} channels come from the features, and {pooled.shape[3] - channels} from "
            f"{source}"
        )
    out = F.linear(cast(pooled, weight.dtype).flatten(2), weight.mT.flatten(1), bias)
    return zero_padding(out, asked.lengths)


def _pool_groups(groups: Groups, lift: nn.Module | None, features: Tensor | None) -> Tensor:
    if lift is not None:
        return pool_with_lift(groups, lift, features)
    own = bin_pool(groups.features, groups)
    return own if features is None else torch.cat([bin_pool(features, groups), own], 3)
