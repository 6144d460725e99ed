"""RIConv's first stage: neighbour search, features and bins in one kernel."""

from typing import Any

import torch
from torch import Tensor

from .. import native, reference
from ..geometries import GEOMETRIES, Geometry, Neighbors
from ..groups import AXES, Axis, Groups
from ..padding import mean_over_points
from . import checks
from .gather import gather
from .precision import cast
from .principal_frame import principal_frame
from .registry import op, saved_tensors

MAX_BINS = 2**16


def group(
    points: Tensor,
    queries: Tensor | None = None,
    *,
    k: int,
    bins: int,
    axis: Axis = "center",
    center: Tensor | None = None,
    geometry: Geometry = "paper",
    frame: Tensor | None = None,
    lengths: Tensor | None = None,
    query_lengths: Tensor | None = None,
) -> Groups:
    """Finds each query's `k` nearest points, describes them and sorts them into bins.

    The arguments are those of `riconv`. The features are differentiable in the coordinates.
    """
    queries = points if queries is None else queries
    queries, points, query_lengths, lengths, k = checks.search(
        queries, points, query_lengths, lengths, k
    )
    bins = checks.count("bins", bins, 1, MAX_BINS)
    checks.choice("axis", axis, AXES)
    checks.choice("geometry", geometry, GEOMETRIES)
    features = GEOMETRIES[geometry]
    if center is not None:
        checks.tensor("center", center, (points.shape[0], 3), points)
        center = cast(center, points.dtype)
    elif axis == "center" or features.needs_center:
        center = mean_over_points(points, lengths)
    if frame is not None:
        if not features.needs_frame:
            raise ValueError(f"a frame is for the geometry 'principal', not {geometry!r}")
        checks.tensor("frame", frame, (points.shape[0], 3, 3), points)
        frame = cast(frame, points.dtype)
    elif features.needs_frame:
        frame = principal_frame(points, lengths=lengths)
    if not native.has_kernels(points):
        return reference.group(
            points, queries,
            k=k, bins=bins, axis=axis, center=center, geometry=geometry, frame=frame,
            lengths=lengths, query_lengths=query_lengths,
        )  # fmt: skip

    found = _group(queries, points, center, frame, query_lengths, lengths, k, bins, axis == "local")
    groups = Groups(*found)
    if features.derive is None:
        return groups
    neighbors = Neighbors(
        groups.features,
        lambda: gather(points, groups.indices),
        queries[:, :, None],
        None if center is None else center[:, None, None],
    )
    is_real = groups.indices[..., None] >= 0
    return groups._replace(features=torch.where(is_real, features.derive(neighbors), 0))


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    queries, points, center, frame, *_ = inputs
    ctx.save_for_backward(queries, points, center, frame, output[1])


def _backward(ctx: Any, grad_features: Tensor, *_: None) -> tuple[Tensor, ...]:
    queries, points, center, frame, indices = saved_tensors(ctx)
    return _group_backward(queries, points, center, frame, indices, grad_features)


@op(_backward, _setup_context)
def _group(
    queries: Tensor,
    points: Tensor,
    center: Tensor | None,
    frame: Tensor | None,
    query_lengths: Tensor | None,
    lengths: Tensor | None,
    k: int,
    bins: int,
    local_axis: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    batch, count, _ = queries.shape
    width = GEOMETRIES["paper" if frame is None else "principal"].width
    features = native.empty(queries, (batch, count, k, width))
    indices = native.empty(queries, (batch, count, k), torch.int64)
    offsets = native.empty(queries, (batch, count, bins + 1), torch.int32)
    native.launch(
        "group", points,
        queries=queries, query_lengths=query_lengths, points=points, lengths=lengths, k=k,
        bins=bins, local_axis=local_axis, frame=frame, center=center, features=features,
        indices=indices, offsets=offsets,
    )  # fmt: skip
    return features, indices, offsets


@op()
def _group_backward(
    queries: Tensor,
    points: Tensor,
    center: Tensor | None,
    frame: Tensor | None,
    indices: Tensor,
    grad_features: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batch, count, k = indices.shape
    grad_queries, grad_points = native.empty_like(queries), native.empty_like(points)
    # Without a frame the centre only picks the bins, and no query adds to its gradient.
    grad_pose = native.empty(queries, (batch, 0 if frame is None else count, 4, 3))
    native.launch(
        "group_backward", points,
        queries=queries, points=points, k=k, frame=frame, center=center, indices=indices,
        grad_features=grad_features, grad_queries=grad_queries, grad_points=grad_points,
        grad_pose=grad_pose,
    )  # fmt: skip
    return grad_queries, grad_points, grad_pose[:, :, 0].sum(1), grad_pose[:, :, 1:].sum(1)
