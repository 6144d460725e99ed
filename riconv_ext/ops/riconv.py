"""The rotation-invariant convolution: group, lift, pool, then one matrix product."""

from torch import Tensor

from ..groups import FEATURE_COUNTS, Axis, Geometry
from ..layers import LiftLike
from ..padding import lengths_of_queries
from ..reference.riconv import convolve
from . import checks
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
    """Convolves a cloud's features at each query, whatever the cloud's rotation.

    Args:
        points: `[B, N, 3]`.
        features: `[B, N, C_in]`, or None.
        queries: `[B, M, 3]`, or None for every point.
        weight: `[C_out, C_in + L, bins]`, the features' channels first. L is the lift's
            `out_channels`, or without a lift the geometry's number of features.
        bias: `[C_out]`.
        k: how many neighbours each query has.
        lift: a `riconv_ext.nn.Lift`, applied to each neighbour's geometric features.
        axis: cut the bins along the line to `center`, or along the "local" one to the neighbours'
            mean, which suits scenes.
        center: `[B, 3]`; the mean of `points` by default.
        geometry: "paper" (4 features), "principal" (12), or an ablation: "distances" (2),
            "angles" (2), "coordinates" (6, not invariant).
        frame: `[B, 3, 3]` for "principal"; the `principal_frame` of `points` by default.
        lengths, query_lengths: `[B]`, how many of each padded cloud are real.

    Returns:
        `[B, M, C_out]` in the weight's dtype, and 0 for padded queries.
    """
    query_lengths = lengths_of_queries(queries, points, query_lengths, lengths)
    points = checks.cloud("points", points)
    checks.choice("geometry", geometry, FEATURE_COUNTS)
    lifted = FEATURE_COUNTS[geometry] if lift is None else lift.output.linear.out_features
    channels = 0
    if features is not None:
        checks.tensor("features", features, (*points.shape[:2], "C_in"), points)
        channels = features.shape[2]
    checks.tensor("weight", weight, ("C_out", "C_in + L", "bins"), points)
    if weight.shape[1] != channels + lifted:
        source = "the geometry, since there is no lift" if lift is None else "the lift"
        raise ValueError(
            f"weight must have shape [C_out, {channels + lifted}, bins], not {list(weight.shape)}: "
            f"{channels} channels come from the features, and {lifted} from {source}"
        )
    if bias is not None:
        checks.tensor("bias", bias, (weight.shape[0],), points)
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
    pooled = [] if features is None else [bin_pool(features, groups)]
    pooled.append(bin_pool(groups.features, groups) if lift is None else lift_pool(groups, lift))
    return convolve(pooled, weight, bias, query_lengths)
