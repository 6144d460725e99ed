"""RIConv's first stage: neighbour search, features and bins in one kernel."""

import torch
from torch import Tensor

from .. import native, reference
from ..groups import AXES, FEATURE_COUNTS, Axis, Geometry, Groups
from ..reference.group import choose_features, describe
from . import checks, words
from .precision import cast
from .principal_frame import principal_frame
from .registry import op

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
    checks.choice("geometry", geometry, FEATURE_COUNTS)
    if center is not None:
        checks.tensor("center", center, (points.shape[0], 3), points)
        center = cast(center, points.dtype)
    elif axis == "center" or geometry in ("principal", "coordinates"):
        center = reference.centroid(points, lengths=lengths)
    if frame is not None:
        checks.choice("with a frame, geometry", geometry, ("principal",))
        checks.tensor("frame", frame, (points.shape[0], 3, 3), points)
        frame = cast(frame, points.dtype)
    elif geometry == "principal":
        frame = principal_frame(points, lengths=lengths)

    run = _group if native.has_kernels(points) else describe
    found = run(queries, points, center, frame, query_lengths, lengths, k, bins, axis == "local")
    return choose_features(Groups(*found), geometry, queries, points, center)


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
    grads = native.empty(queries, queries.shape), native.empty(points, points.shape)
    # Without a frame the centre only picks the bins, and no query has a share in its gradient.
    shares = native.empty(queries, (batch, 0 if frame is None else count, 4, 3))
    inputs = *words.search(queries, points, None, None, k), center, frame, indices
    native.launch("group_backward", points, *inputs, grad_features, *grads, shares)
    return *grads, shares[:, :, 0].sum(1), shares[:, :, 1:].sum(1)


@op("features", "indices", "offsets", backward=_group_backward)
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
    width = FEATURE_COUNTS["paper" if frame is None else "principal"]
    features = native.empty(queries, (batch, count, k, width))
    indices = native.empty(queries, (batch, count, k), torch.int64)
    offsets = native.empty(queries, (batch, count, bins + 1), torch.int32)
    inputs = *words.search(queries, points, query_lengths, lengths, k), bins, local_axis
    native.launch("group", points, *inputs, center, frame, features, indices, offsets)
    return features, indices, offsets
