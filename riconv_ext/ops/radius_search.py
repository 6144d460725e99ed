"""Every point within a radius: one pass counts them, and a ball query fills that many slots."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import native, reference
from . import checks, index, search
from .clouds import owners
from .index import Index
from .knn import knn_backward
from .registry import op, saved_tensors

_LEAST_FOR_TREES = 64  # queries to a cloud, for both passes to share one tree


def radius_search(
    queries: Tensor,
    points: Tensor | Index,
    radius: float,
    *,
    query_ptr: Tensor | None = None,
    ptr: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """All the points nearer than `radius` to each query, in index order. It waits for a GPU.

    Args:
        queries, points: `[M, D]` and `[N, D]`, for any D.
        query_ptr, ptr: `[B + 1]`, where each packed cloud starts.

    Returns:
        Differentiable squared distances and int64 indices, both flat, and `[M + 1]` starts: query
        `i` has those from `starts[i]` up to `starts[i + 1]`.
    """
    checks.tensor("queries", queries, ("M", "D"))
    asked, searched = search.read(queries, points, None, None, query_ptr, ptr)
    radius = checks.length("radius", radius)
    if not native.has_kernels(searched.points):
        return reference.radius_search(
            asked.points[0], searched.points[0], radius, query_ptr=asked.ptr, ptr=searched.ptr
        )
    lacks_trees = searched.trees is None and index.can_build(searched)
    if lacks_trees and len(queries) >= _LEAST_FOR_TREES * searched.batch:
        searched = index.with_trees(searched)
    layout = asked.ptr, searched.ptr, searched.trees, radius
    counts = _radius_count(asked.points.detach(), searched.points.detach(), *layout)
    counts = F.pad(counts[0], (1, 0))
    starts = counts.cumsum(0)
    total, most = torch.stack([starts[-1], counts.max()]).tolist()
    return *_radius_search(asked.points, searched.points, *layout, starts, total, most), starts


@op()
def _radius_count(
    queries: Tensor,
    points: Tensor,
    query_ptr: Tensor | None,
    ptr: Tensor | None,
    trees: Tensor | None,
    radius: float,
) -> Tensor:
    counts = native.empty(queries, queries.shape[:2], torch.int64)
    native.launch(
        "radius_count", points,
        ptr=ptr, points=points, query_ptr=query_ptr, queries=queries, k=1, radius=radius,
        trees=trees, counts=counts,
    )  # fmt: skip
    return counts


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    queries, points, *_, starts, _, _ = inputs
    ctx.save_for_backward(queries, points, starts, output[1])


def _backward(ctx: Any, grad_distances: Tensor, _: None) -> tuple[Tensor, Tensor]:
    """Each pair counts as a query with one neighbour."""
    queries, points, starts, indices = saved_tensors(ctx)
    rows = owners(starts, indices.shape[0])
    grad_pairs, grad_points = knn_backward(
        queries[:, rows], points, indices[None, :, None], grad_distances[None, :, None]
    )
    return torch.zeros_like(queries).index_add(1, rows, grad_pairs), grad_points


@op(_backward, _setup_context)
def _radius_search(
    queries: Tensor,
    points: Tensor,
    query_ptr: Tensor | None,
    ptr: Tensor | None,
    trees: Tensor | None,
    radius: float,
    starts: Tensor,
    total: int,
    most: int,
) -> tuple[Tensor, Tensor]:
    distances, indices = native.empty(points, (total,)), native.empty(points, (total,), torch.int64)
    native.launch(
        "ball_query", points,
        ptr=ptr, points=points, query_ptr=query_ptr, queries=queries, k=torch.sym_max(most, 1),
        radius=radius, trees=trees, slots=starts, distances=distances, indices=indices,
    )  # fmt: skip
    return distances, indices
