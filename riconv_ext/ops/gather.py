"""Picking rows by index."""

import math
from collections.abc import Sequence

from torch import Tensor

from .. import native, reference
from . import checks
from .precision import cast, widen
from .registry import op


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """Rows of `values` `[B, N, C]` at `indices` `[B, ...]`, as `[B, ..., C]`. Index -1 gives 0."""
    checks.tensor("values", values, ("B", "N", "C"), kind="real")
    rank = indices.dim() if isinstance(indices, Tensor) else 1
    checks.tensor("indices", indices, ("B", *"*" * (rank - 1)), values, kind="integer")
    checks.same_batch("indices", indices.shape[0], values)
    return (_gather if native.has_kernels(values) else reference.gather)(values, indices.long())


@op()
def _gather_backward(values_shape: Sequence[int], indices: Tensor, grad_rows: Tensor) -> Tensor:
    wide, count = widen(grad_rows), math.prod(indices.shape[1:])
    grad = native.empty(wide, tuple(values_shape))
    native.launch("gather_backward", wide, *values_shape, count, indices, wide, grad)
    return cast(grad, grad_rows.dtype)


@op("rows", backward=_gather_backward)
def _gather(values: Tensor, indices: Tensor) -> Tensor:
    batch, size, channels = values.shape
    rows = native.empty(values, (*indices.shape, channels))
    row_bytes, count = channels * values.itemsize, math.prod(indices.shape[1:])
    native.launch("gather", values, batch, size, row_bytes, count, indices, values, rows)
    return rows
