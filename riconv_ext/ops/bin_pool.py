"""RIConv's second stage: the maximum of any features over each bin."""

import torch
from torch import Tensor

from .. import native, reference
from ..groups import Groups
from . import checks, words
from .registry import define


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
        pooled = pool(checks.widen(values).flatten(0, 1), None, offsets)[0]
    else:
        pooled = pool(checks.widen(values), indices, offsets)[0]
    return pooled.to(values.dtype)


def check_slots(groups: Groups) -> tuple[Tensor, Tensor]:
    """The indices and offsets, ready for a kernel."""
    if not isinstance(groups, Groups):
        raise TypeError(f"groups must be riconv_ext.Groups, not {type(groups).__name__}")
    _, indices, offsets = groups
    checks.tensor("groups.indices", indices, ("B", "M", "k"), integer=True)
    checks.tensor(
        "groups.offsets", offsets, (*indices.shape[:2], "bins + 1"), indices, integer=True
    )
    checks.count("the number of bins", offsets.shape[2] - 1, 1)
    return indices.long(), offsets.int()


def _allocate(values: Tensor, _: Tensor | None, offsets: Tensor) -> tuple[Tensor, Tensor]:
    shape = (*offsets.shape[:2], offsets.shape[2] - 1, values.shape[2])
    return values.new_empty(shape), values.new_empty(shape, dtype=torch.int32)


def _run(
    out: tuple[Tensor, Tensor], values: Tensor, indices: Tensor | None, offsets: Tensor
) -> None:
    bins = words.bins(offsets, values.shape[1] if indices is None else indices.shape[2])
    native.launch("bin_pool", values, *values.shape, values, indices, *bins, *out)


def _run_backward(out: Tensor, winners: Tensor, batch: int, size: int, grad: Tensor) -> None:
    cells = winners.shape[:3].numel() // max(batch, 1)
    native.launch("bin_pool_backward", grad, *out.shape, cells, winners, grad, out)


_pool_backward = define(
    "bin_pool_backward(Tensor winners, SymInt batch, SymInt size, Tensor grad) -> Tensor",
    lambda _, batch, size, grad: grad.new_empty(batch, size, grad.shape[3]),
    _run_backward,
)
# Returns the maxima and their rows. Without indices, each query has a cloud of `values` to itself.
pool = define(
    "bin_pool(Tensor values, Tensor? indices, Tensor offsets) -> (Tensor, Tensor)",
    _allocate,
    _run,
    keep=lambda out, values, *_: (out[1], *values.shape[:2]),
    backward=lambda _, kept, grad: (_pool_backward(*kept, grad),),
)
