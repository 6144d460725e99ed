"""Searches that give each query k slots: its nearest points, or the first in a ball."""

from typing import Any

import torch
from torch import Tensor

from .. import native, reference
from . import checks, search
from .clouds import Clouds
from .index import Index
from .registry import op, saved_tensors


def knn(
    queries: Tensor,
    points: Tensor | Index,
    k: int,
    *,
    radius: float | None = None,
    query_lengths: Tensor | None = None,
    lengths: Tensor | None = None,
    query_ptr: Tensor | None = None,
    ptr: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Each query's `k` nearest points, nearest first, and of equals the lower index first.

    Args:
        queries, points: `[B, M, D]` and `[B, N, D]`, or `[M, D]` and `[N, D]`, for any D.
        radius: take only the points that are nearer than this.
        query_lengths, lengths: `[B]`, how many of each padded cloud are real.
        query_ptr, ptr: `[B + 1]`, where each packed cloud starts.

    Returns:
        Differentiable squared distances and int64 indices, both `[B, M, k]` or `[M, k]`. Spare
        slots hold index -1 at distance inf; a padded query's hold -1 at distance 0.
    """
    asked, searched = search.read(queries, points, query_lengths, lengths, query_ptr, ptr)
    k, radius = search.read_reach(k, radius, searched)
    found = find_neighbors(asked, searched, k, radius)
    return (found[0].squeeze(0), found[1].squeeze(0)) if asked.is_flat else found


def ball_query(
    queries: Tensor,
    points: Tensor | Index,
    radius: float,
    k: int,
    *,
    query_lengths: Tensor | None = None,
    lengths: Tensor | None = None,
    query_ptr: Tensor | None = None,
    ptr: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The first `k` points by index that are nearer than `radius`, as PointNet++ takes them.

    They come in index order. The other arguments and the results are as for `knn`.
    """
    asked, searched = search.read(queries, points, query_lengths, lengths, query_ptr, ptr)
    k, radius = checks.count("k", k, 1), checks.length("radius", radius)
    distances, indices = find_neighbors(asked, searched, k, radius, by_index=True)
    return asked.as_given(distances), asked.as_given(indices)


def find_neighbors(
    asked: Clouds, searched: Clouds, k: int, radius: float | None, by_index: bool = False
) -> tuple[Tensor, Tensor]:
    """Both results with the batch axis."""
    queries, query_lengths, query_ptr, is_flat, _, _ = asked
    points, lengths, ptr, _, _, trees = searched
    if native.has_kernels(points):
        return _knn(
            queries, points, query_lengths, lengths, query_ptr, ptr, trees, k, radius, by_index
        )
    run: Any = reference.ball_query if by_index else reference.knn
    given = asked.as_given(queries), searched.as_given(points)
    distances, indices = run(*given, k=k, radius=radius, **search.layout_of(asked, searched))
    return (distances[None], indices[None]) if is_flat else (distances, indices)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    queries, points, *_ = inputs
    ctx.save_for_backward(queries, points, output[1])


def _backward(ctx: Any, grad_distances: Tensor, _: None) -> tuple[Tensor, Tensor]:
    queries, points, indices = saved_tensors(ctx)
    return knn_backward(queries, points, indices, grad_distances)


@op(_backward, _setup_context)
def _knn(
    queries: Tensor,
    points: Tensor,
    query_lengths: Tensor | None,
    lengths: Tensor | None,
    query_ptr: Tensor | None,
    ptr: Tensor | None,
    trees: Tensor | None,
    k: int,
    radius: float | None,
    by_index: bool,
) -> tuple[Tensor, Tensor]:
    batch, count, _ = queries.shape
    distances = native.empty(queries, (batch, count, k))
    indices = native.empty(queries, (batch, count, k), torch.int64)
    native.launch(
        "ball_query" if by_index else "knn", points,
        ptr=ptr, lengths=lengths, points=points, query_ptr=query_ptr, query_lengths=query_lengths,
        queries=queries, k=k, radius=radius, trees=trees, distances=distances, indices=indices,
    )  # fmt: skip
    return distances, indices


@op()
def knn_backward(
    queries: Tensor, points: Tensor, indices: Tensor, grad_distances: Tensor
) -> tuple[Tensor, Tensor]:
    grad_queries, grad_points = native.empty_like(queries), native.empty_like(points)
    native.launch(
        "knn_backward", points,
        queries=queries, points=points, k=indices.shape[2], indices=indices,
        grad_distances=grad_distances, grad_queries=grad_queries, grad_points=grad_points,
    )  # fmt: skip
    return grad_queries, grad_points
