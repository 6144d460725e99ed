"""RIConv's first stage: neighbour search, features and bins in one kernel."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import native, reference
from ..geometries import GEOMETRIES, Geometry, Neighbors
from ..groups import AXES, Axis, Groups
from . import checks, search
from .clouds import Clouds, owners
from .gather import gather
from .index import Index
from .precision import cast
from .principal_frame import centers_of, frames_of
from .registry import op, saved_tensors

MAX_BINS = 2**16


class Binning(NamedTuple):
    """Checked arguments, in the order that the ops take them."""

    queries: Tensor
    points: Tensor
    center: Tensor | None
    frame: Tensor | None
    query_ptr: Tensor | None
    ptr: Tensor | None
    query_lengths: Tensor | None
    lengths: Tensor | None
    trees: Tensor | None
    k: int
    radius: float | None
    bins: int
    local_axis: bool


def group(
    points: Tensor | Index,
    queries: Tensor | None = None,
    *,
    k: int,
    bins: int,
    radius: float | None = None,
    axis: Axis = "center",
    center: Tensor | None = None,
    geometry: Geometry = "paper",
    frame: Tensor | None = None,
    lengths: Tensor | None = None,
    query_lengths: Tensor | None = None,
    ptr: Tensor | None = None,
    query_ptr: Tensor | None = None,
) -> Groups:
    """Finds each query's `k` nearest points, describes them and sorts them into bins.

    The arguments are those of `riconv`. The features are differentiable in the coordinates.
    """
    asked, searched = search.read(
        points if queries is None else queries, points, query_lengths, lengths, query_ptr, ptr, 3
    )
    binning = read_binning(asked, searched, k, bins, radius, axis, center, geometry, frame)
    groups = find_groups(asked, searched, binning, geometry)
    return Groups(*map(asked.as_given, groups)) if asked.is_flat else groups


def read_binning(
    asked: Clouds,
    searched: Clouds,
    k: int,
    bins: int,
    radius: float | None,
    axis: Axis,
    center: Tensor | None,
    geometry: Geometry,
    frame: Tensor | None,
) -> Binning:
    points = searched.points
    k, radius = search.read_reach(k, radius, searched)
    bins = checks.count("bins", bins, 1, MAX_BINS)
    checks.choice("axis", axis, AXES)
    checks.choice("geometry", geometry, GEOMETRIES)
    features = GEOMETRIES[geometry]
    if center is not None:
        center = cast(searched.read_per_cloud("center", center, 3), points.dtype)
    elif axis == "center" or features.needs_center:
        center = centers_of(searched)
    if frame is not None:
        if not features.needs_frame:
            raise ValueError(f"a frame is for the geometry 'principal', not {geometry!r}")
        frame = cast(searched.read_per_cloud("frame", frame, 3, 3), points.dtype)
    elif features.needs_frame:
        frame = frames_of(searched)
    layout = asked.ptr, searched.ptr, asked.lengths, searched.lengths, searched.trees
    return Binning(asked.points, points, center, frame, *layout, k, radius, bins, axis == "local")


def find_groups(asked: Clouds, searched: Clouds, binning: Binning, geometry: Geometry) -> Groups:
    """With the batch axis."""
    queries, points, center, frame, *_, k, radius, bins, local_axis = binning
    if not native.has_kernels(points):
        groups = reference.group(
            searched.as_given(points), asked.as_given(queries),
            k=k, bins=bins, radius=radius, axis="local" if local_axis else "center", center=center,
            geometry=geometry, frame=frame, **search.layout_of(asked, searched),
        )  # fmt: skip
        return Groups(*(part[None] for part in groups)) if asked.is_flat else groups
    groups, features = Groups(*_group(*binning)), GEOMETRIES[geometry]
    if features.derive is None:
        return groups
    neighbors = Neighbors(
        groups.features,
        lambda: gather(points, groups.indices),
        queries[:, :, None],
        None if center is None else asked.spread(center)[:, :, None],
    )
    is_real = groups.indices[..., None] >= 0
    return groups._replace(features=torch.where(is_real, features.derive(neighbors), 0))


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    queries, points, center, frame, query_ptr, ptr, *_ = inputs
    ctx.save_for_backward(queries, points, center, frame, query_ptr, ptr, output[1])


def _backward(ctx: Any, grad_features: Tensor, *_: None) -> tuple[Tensor, ...]:
    queries, points, center, frame, query_ptr, ptr, indices = saved_tensors(ctx)
    return _group_backward(queries, points, center, frame, query_ptr, ptr, indices, grad_features)


@op(_backward, _setup_context)
def _group(
    queries: Tensor,
    points: Tensor,
    center: Tensor | None,
    frame: Tensor | None,
    query_ptr: Tensor | None,
    ptr: Tensor | None,
    query_lengths: Tensor | None,
    lengths: Tensor | None,
    trees: Tensor | None,
    k: int,
    radius: float | None,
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
        ptr=ptr, lengths=lengths, points=points, query_ptr=query_ptr, query_lengths=query_lengths,
        queries=queries, k=k, radius=radius, trees=trees, bins=bins, local_axis=local_axis,
        frame=frame, center=center, features=features, indices=indices, offsets=offsets,
    )  # fmt: skip
    return features, indices, offsets


@op()
def _group_backward(
    queries: Tensor,
    points: Tensor,
    center: Tensor | None,
    frame: Tensor | None,
    query_ptr: Tensor | None,
    ptr: Tensor | None,
    indices: Tensor,
    grad_features: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batch, count, k = indices.shape
    grad_queries, grad_points = native.empty_like(queries), native.empty_like(points)
    # Without a frame the centre only picks the bins, and no query adds to its gradient.
    grad_pose = native.empty(queries, (batch, 0 if frame is None else count, 4, 3))
    native.launch(
        "group_backward", points,
        ptr=ptr, points=points, query_ptr=query_ptr, queries=queries, k=k, frame=frame,
        center=center, indices=indices, grad_features=grad_features, grad_queries=grad_queries,
        grad_points=grad_points, grad_pose=grad_pose,
    )  # fmt: skip
    if query_ptr is None:
        sums = grad_pose.sum(1)
    else:
        sums = grad_pose.new_zeros(query_ptr.shape[0] - 1, 4, 3)
        sums.index_add_(0, owners(query_ptr, grad_pose.shape[1]), grad_pose[0])
    return grad_queries, grad_points, sums[:, 0].clone(), sums[:, 1:].clone()
