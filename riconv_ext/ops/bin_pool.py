"""RIConv's second stage: the maximum of any features over each bin."""

from typing import Any

import torch
from torch import Tensor

from .. import native, reference
from ..groups import Groups
from . import checks
from .precision import cast, widen
from .registry import op, saved_tensors


def bin_pool(values: Tensor, groups: Groups) -> Tensor:
    """Max-pools features over each bin of `groups`. An empty bin gives 0, and a NaN is kept.

    Args:
        values: `[B, N, C]`, a row for each point, or `[B, M, k, C]`, a row for each slot.

    Returns:
        `[B, M, bins, C]`. With groups that have no batch axis, nor have these.
    """
    if is_flat(groups) and isinstance(values, Tensor):
        return bin_pool(values[None], with_batch_axis(groups)).squeeze(0)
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


def is_flat(groups: Groups) -> bool:
    return isinstance(groups, Groups) and getattr(groups.indices, "ndim", 3) == 2


def with_batch_axis(groups: Groups) -> Groups:
    return Groups(*(part[None] for part in groups))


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


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1])
    ctx.clouds, ctx.size, _ = inputs[0].shape


def _backward(ctx: Any, grad_pooled: Tensor, _: None) -> Tensor:
    (argmax,) = saved_tensors(ctx)
    return bin_pool_backward(argmax, grad_pooled, ctx.clouds, ctx.size)


@op(_backward, _setup_context)
def _bin_pool(values: Tensor, indices: Tensor | None, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Without indices, each query has a cloud of `values` to itself."""
    batch, queries, edges = offsets.shape
    shape = batch, queries, edges - 1, values.shape[2]
    pooled, argmax = native.empty(values, shape), native.empty(values, shape, torch.int32)
    native.launch(
        "bin_pool", values,
        values=values, indices=indices, offsets=offsets, pooled=pooled, argmax=argmax,
    )  # fmt: skip
    return pooled, argmax


@op()
def bin_pool_backward(argmax: Tensor, grad_pooled: Tensor, clouds: int, size: int) -> Tensor:
    """The values' channels are the first of `grad_pooled`'s."""
    batch, queries, bins, channels = argmax.shape
    checks.tensor("grad_pooled", grad_pooled, (batch, queries, bins, "C"))
    cells = batch * queries * bins // torch.sym_max(clouds, 1)
    grad = native.empty(grad_pooled, (clouds, size, channels))
    native.launch(
        "bin_pool_backward", grad,
        argmax=argmax.view(clouds, cells, channels),
        grad_pooled=grad_pooled.view(clouds, cells, grad_pooled.shape[3]), grad_values=grad,
    )  # fmt: skip
    return grad
