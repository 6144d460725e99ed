"""Carrying values from some points to others."""

from typing import Any

from torch import Tensor

from .. import native, reference
from . import checks, search
from .index import Index
from .knn import find_neighbors
from .precision import cast, widen
from .registry import op, saved_tensors


def interpolate(
    values: Tensor,
    points: Tensor | Index,
    queries: Tensor,
    k: int = 3,
    *,
    lengths: Tensor | None = None,
    query_lengths: Tensor | None = None,
    ptr: Tensor | None = None,
    query_ptr: Tensor | None = None,
) -> Tensor:
    """The mean of each query's `k` nearest points' values, weighted by inverse squared distance.

    A query that is on a point gets that point's values. `values` is `[B, N, C]` or `[N, C]`, and
    the other arguments are as for `knn`, but a cloud may have fewer than `k` points.

    Returns:
        `[B, M, C]` or `[M, C]` in the values' dtype, and 0 for padding or if the cloud is empty.
    """
    asked, searched = search.read(queries, points, query_lengths, lengths, query_ptr, ptr)
    rows = widen(searched.read_rows("values", values, "C"))
    k = checks.count("k", k, 1)
    if not native.has_kernels(rows):
        points, queries = searched.as_given(searched.points), asked.as_given(asked.points)
        return reference.interpolate(
            values, points, queries, k, **search.layout_of(asked, searched)
        )
    distances, indices = find_neighbors(asked, searched, k, None)
    output, _ = _interpolate(rows, cast(distances, rows.dtype), indices)
    return asked.as_given(cast(output, values.dtype))


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, output[1])
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad_output: Tensor, _: None) -> tuple[Tensor, Tensor]:
    return _interpolate_backward(*saved_tensors(ctx), grad_output, ctx.needs_input_grad[1])


@op(_backward, _setup_context)
def _interpolate(values: Tensor, distances: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    output = native.empty(values, (*indices.shape[:2], values.shape[2]))
    weights = native.empty_like(distances)
    native.launch(
        "interpolate", values,
        values=values, distances=distances, indices=indices, weights=weights, output=output,
    )  # fmt: skip
    return output, weights


@op()
def _interpolate_backward(
    values: Tensor,
    distances: Tensor,
    indices: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    needs_distances: bool,
) -> tuple[Tensor, Tensor]:
    grad_values = native.empty_like(values)
    grad_distances = native.empty(distances, distances.shape if needs_distances else (0,))
    native.launch(
        "interpolate_backward", values,
        values=values, distances=distances, indices=indices, weights=weights,
        grad_output=grad_output, grad_values=grad_values,
        grad_distances=grad_distances if needs_distances else None,
    )  # fmt: skip
    return grad_values, grad_distances
