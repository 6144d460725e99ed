"""k nearest neighbours."""

from typing import Any

import torch
from torch import Tensor

from .. import native, reference
from . import checks
from .registry import op, saved_tensors


def knn(
    queries: Tensor,
    points: Tensor,
    k: int,
    *,
    query_lengths: Tensor | None = None,
    lengths: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Each query's `k` nearest points, nearest first, and of equals the lower index first.

    Args:
        queries: `[B, M, 3]`.
        points: `[B, N, 3]`.
        query_lengths, lengths: `[B]`, how many of each padded cloud are real.

    Returns:
        Differentiable squared distances and int64 indices, both `[B, M, k]`. Slots that a short
        cloud cannot fill hold index -1 at distance inf; a padded query's hold -1 at distance 0.
    """
    queries, points, query_lengths, lengths, k = checks.search(
        queries, points, query_lengths, lengths, k
    )
    if not native.has_kernels(points):
        return reference.knn(queries, points, k, query_lengths=query_lengths, lengths=lengths)
    return _knn(queries, points, query_lengths, lengths, k)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    queries, points, *_ = inputs
    ctx.save_for_backward(queries, points, output[1])


def _backward(ctx: Any, grad_distances: Tensor, _: None) -> tuple[Tensor, Tensor]:
    queries, points, indices = saved_tensors(ctx)
    return _knn_backward(queries, points, indices, grad_distances)


@op(_backward, _setup_context)
def _knn(
    queries: Tensor, points: Tensor, query_lengths: Tensor | None, lengths: Tensor | None, k: int
) -> tuple[Tensor, Tensor]:
    shape = queries.shape[0], queries.shape[1], k
    distances, indices = native.empty(queries, shape), native.empty(queries, shape, torch.int64)
    native.launch(
        "knn", points,
        queries=queries, query_lengths=query_lengths, points=points, lengths=lengths, k=k,
        distances=distances, indices=indices,
    )  # fmt: skip
    return distances, indices


@op()
def _knn_backward(
    queries: Tensor, points: Tensor, indices: Tensor, grad_distances: Tensor
) -> tuple[Tensor, Tensor]:
    grad_queries, grad_points = native.empty_like(queries), native.empty_like(points)
    native.launch(
        "knn_backward", points,
        queries=queries, points=points, k=indices.shape[2], indices=indices,
        grad_distances=grad_distances, grad_queries=grad_queries, grad_points=grad_points,
    )  # fmt: skip
    return grad_queries, grad_points
