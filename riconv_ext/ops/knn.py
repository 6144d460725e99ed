"""k nearest neighbours."""

import torch
from torch import Tensor

from .. import native, reference
from . import checks, words
from .registry import op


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


@op()
def _knn_backward(
    queries: Tensor, points: Tensor, indices: Tensor, grad_distances: Tensor
) -> tuple[Tensor, Tensor]:
    grads = native.empty(queries, queries.shape), native.empty(points, points.shape)
    search = words.search(queries, points, None, None, indices.shape[2])
    native.launch("knn_backward", points, *search, indices, grad_distances, *grads)
    return grads


@op("distances", "indices", backward=_knn_backward)
def _knn(
    queries: Tensor, points: Tensor, query_lengths: Tensor | None, lengths: Tensor | None, k: int
) -> tuple[Tensor, Tensor]:
    batch, count, _ = queries.shape
    distances = native.empty(queries, (batch, count, k))
    indices = native.empty(queries, (batch, count, k), torch.int64)
    search = words.search(queries, points, query_lengths, lengths, k)
    native.launch("knn", points, *search, distances, indices)
    return distances, indices
