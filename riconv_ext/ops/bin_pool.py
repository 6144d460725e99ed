"""RIConv's second stage: the maximum of any features over each bin."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import native, reference
from ..groups import Groups
from . import checks, words
from .precision import cast, widen
from .registry import op


def bin_pool(values: Tensor, groups: Groups) -> Tensor:
    """Max-pools features over each bin of `groups`. An empty bin gives 0, and a NaN is kept.

    Args:
        values: `[B, N, C]`, a row for each point, or `[B, M, k, C]`, a row for each slot.

    Returns:
        `[B, M, bins, C]`.
    """
    indices, offsets = check_slots(groups)
    batch, queries, k = indices.shape
    per_slot = isinstance(values, Tensor) and values.dim() == 4
    shape = (batch, queries, k, "C") if per_slot else (batch, "N", "C")
    checks.tensor("values", values, shape, indices)
    checks.count("the number of rows in values", values.shape[-2], 0)
    if not native.has_kernels(values):
        return reference.bin_pool(values, groups)
    if per_slot:
        pooled, _ = _bin_pool(widen(values).flatten(0, 1), None, offsets)
    else:
        pooled, _ = _bin_pool(widen(values), indices, offsets)
    return cast(pooled, values.dtype)


def check_slots(groups: Groups) -> tuple[Tensor, Tensor]:
    """The indices and offsets, ready for a kernel."""
    if not isinstance(groups, Groups):
        raise TypeError(f"groups must be riconv_ext.Groups, not {type(groups).__name__}")
    _, indices, offsets = groups
    checks.tensor("groups.indices", indices, ("B", "M", "k"), kind="integer")
    checks.tensor(
        "groups.offsets", offsets, (*indices.shape[:2], "bins + 1"), indices, kind="integer"
    )
    checks.count("the number of bins", offsets.shape[2] - 1, 1)
    return indices.long(), offsets.int()


@op()
def _bin_pool_backward(values_shape: Sequence[int], winners: Tensor, grad_pooled: Tensor) -> Tensor:
    grad = native.empty(grad_pooled, tuple(values_shape))
    cells = math.prod(winners.shape[:3]) // torch.sym_max(values_shape[0], 1)
    native.launch("bin_pool_backward", grad, *values_shape, cells, winners, grad_pooled, grad)
    return grad


@op("pooled", "winners", backward=_bin_pool_backward)
def _bin_pool(values: Tensor, indices: Tensor | None, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Without indices, each query has a cloud of `values` to itself."""
    batch, queries, edges = offsets.shape
    shape = batch, queries, edges - 1, values.shape[2]
    pooled, winners = native.empty(values, shape), native.empty(values, shape, torch.int32)
    bins = words.bins(offsets, values.shape[1] if indices is None else indices.shape[2])
    native.launch("bin_pool", values, *values.shape, values, indices, *bins, pooled, winners)
    return pooled, winners
