"""RIConv's first stage: neighbour search, features and bins in one kernel."""

from typing import Any

import torch
from torch import Tensor

from .. import native, reference
from ..groups import FEATURE_COUNTS, Axis, Geometry, Groups
from . import checks, words
from .principal_frame import principal_frame
from .registry import define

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
    queries, points, query_lengths, lengths = checks.search(
        queries, points, k, query_lengths, lengths
    )
    checks.count("bins", bins, 1, MAX_BINS)
    checks.choice("axis", axis, ("center", "local"))
    checks.choice("geometry", geometry, FEATURE_COUNTS)
    if center is not None:
        checks.tensor("center", center, (points.shape[0], 3), points)
        center = center.to(points.dtype)
    elif axis == "center" or geometry in ("principal", "coordinates"):
        center = reference.centroid(points, lengths=lengths)
    if frame is not None:
        checks.choice("with a frame, geometry", geometry, ("principal",))
        checks.tensor("frame", frame, (points.shape[0], 3, 3), points)
        frame = frame.to(points.dtype)
    elif geometry == "principal":
        frame = principal_frame(points, lengths=lengths)

    inputs = (queries, points, center, frame, query_lengths, lengths, k, bins, axis == "local")
    run = _group if native.has_kernels(points) else reference.grouping.describe
    return reference.grouping.choose_features(Groups(*run(*inputs)), geometry, *inputs[:3])


def _allocate(queries: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    _, _, frame, _, _, k, bins, _ = rest
    rows, width = queries.shape[:2], FEATURE_COUNTS["paper" if frame is None else "principal"]
    return (
        queries.new_empty(*rows, k, width),
        queries.new_empty(*rows, k, dtype=torch.int64),
        queries.new_empty(*rows, bins + 1, dtype=torch.int32),
    )


def _run(out: tuple[Tensor, ...], queries: Tensor, points: Tensor, *rest: Any) -> None:
    center, frame, query_lengths, lengths, k, bins, local_axis = rest
    search = words.search(queries, points, query_lengths, lengths, k)
    native.launch("group", points, *search, bins, local_axis, center, frame, *out)


def _allocate_backward(queries: Tensor, points: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    pose = queries.new_empty(*queries.shape[:2], 0 if rest[1] is None else 4, 3)
    return queries.new_empty(queries.shape), points.new_empty(points.shape), pose


def _run_backward(out: tuple[Tensor, ...], queries: Tensor, points: Tensor, *rest: Any) -> None:
    search = words.search(queries, points, None, None, rest[2].shape[2])
    native.launch("group_backward", points, *search, *rest, *out)


def _backward(_: Any, kept: list[Any], grad: Tensor) -> tuple[Tensor, ...]:
    grad_queries, grad_points, shares = _group_backward(*kept, grad)
    if kept[3] is None:  # without a frame, the centre only picks the bins
        return grad_queries, grad_points
    pose = shares.sum(1)
    return grad_queries, grad_points, pose[:, 0], pose[:, 1:]


_CLOUDS = "Tensor queries, Tensor points, Tensor? center, Tensor? frame"
_group_backward = define(
    f"group_backward({_CLOUDS}, Tensor indices, Tensor grad) -> (Tensor, Tensor, Tensor)",
    _allocate_backward,
    _run_backward,
)
_group = define(
    f"group({_CLOUDS}, Tensor? query_lengths, Tensor? lengths, SymInt k, SymInt bins, "
    "bool local_axis) -> (Tensor, Tensor, Tensor)",
    _allocate,
    _run,
    keep=lambda out, *inputs: (*inputs[:4], out[1]),
    backward=_backward,
)
