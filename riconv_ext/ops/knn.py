"""k nearest neighbours."""

from typing import Any

import torch
from torch import Tensor

from .. import native, reference
from . import checks, words
from .registry import define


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
    queries, points, query_lengths, lengths = checks.search(
        queries, points, k, query_lengths, lengths
    )
    if not native.has_kernels(points):
        return reference.knn(queries, points, k, query_lengths=query_lengths, lengths=lengths)
    return _knn(queries, points, query_lengths, lengths, k)


def _allocate(queries: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    shape = (*queries.shape[:2], rest[-1])
    return queries.new_empty(shape), queries.new_empty(shape, dtype=torch.int64)


def _run_backward(
    out: tuple[Tensor, Tensor], queries: Tensor, points: Tensor, indices: Tensor, grad: Tensor
) -> None:
    search = words.search(queries, points, None, None, indices.shape[2])
    native.launch("knn_backward", points, *search, indices, grad, *out)


_knn_backward = define(
    "knn_backward(Tensor queries, Tensor points, Tensor indices, Tensor grad) -> (Tensor, Tensor)",
    lambda queries, points, *_: (queries.new_empty(queries.shape), points.new_empty(points.shape)),
    _run_backward,
)
_knn = define(
    "knn(Tensor queries, Tensor points, Tensor? query_lengths, Tensor? lengths, SymInt k) "
    "-> (Tensor, Tensor)",
    _allocate,
    lambda out, *inputs: native.launch("knn", out[0], *words.search(*inputs), *out),
    keep=lambda out, queries, points, *_: (queries, points, out[1]),
    backward=lambda _, kept, grad: _knn_backward(*kept, grad),
)
