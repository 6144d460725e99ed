"""Picking rows by index."""

from typing import Any

import torch
from torch import Tensor

from .. import native, reference
from . import checks
from .precision import cast, widen
from .registry import op, saved_tensors


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """Rows of `values` `[B, N, C]` at `indices` `[B, ...]`, as `[B, ..., C]`. Index -1 gives 0.

    `values` `[N, C]`, which are one cloud or a packed batch, take indices of any shape.
    """
    if not _are_usual(values, indices):
        if getattr(values, "ndim", 3) == 2 and isinstance(indices, Tensor):
            return gather(values[None], indices[None]).squeeze(0)
        _check(values, indices)
        indices = cast(indices, torch.int64)
    return (_gather if native.has_kernels(values) else reference.gather)(values, indices)


def _are_usual(values: Tensor, indices: Tensor) -> bool:
    """A quicker test than `_check`, which would be most of a small call."""
    if type(values) is not Tensor or type(indices) is not Tensor or indices.dtype != torch.int64:
        return False
    shape, picks = values.shape, indices.shape
    fits = len(shape) == 3 and len(picks) > 0 and picks[0] == shape[0]
    return fits and values.dtype == torch.float32 and values.device == indices.device


def _check(values: Tensor, indices: Tensor) -> None:
    checks.tensor("values", values, ("B", "N", "C"), kind="real")
    rank = indices.dim() if isinstance(indices, Tensor) else 1
    checks.tensor("indices", indices, ("B", *"*" * (rank - 1)), values, kind="integer")
    checks.same_batch("indices", indices.shape[0], values)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, indices = inputs
    ctx.save_for_backward(indices)
    ctx.size = values.shape[1]


def _backward(ctx: Any, grad_rows: Tensor) -> Tensor:
    (indices,) = saved_tensors(ctx)
    return cast(_gather_backward(indices, widen(grad_rows), ctx.size), grad_rows.dtype)


@op(_backward, _setup_context)
def _gather(values: Tensor, indices: Tensor) -> Tensor:
    picks = indices.shape
    rows = flat = native.empty(values, (*picks, values.shape[2]))
    if len(picks) != 2:
        indices, flat = _flat(indices), _flat(rows, -2)
    native.launch("gather", values, values=values, indices=indices, rows=flat)
    return rows


@op()
def _gather_backward(indices: Tensor, grad_rows: Tensor, size: int) -> Tensor:
    checks.tensor("grad_rows", grad_rows, (*indices.shape, "C"))
    grad = native.empty(grad_rows, (indices.shape[0], size, grad_rows.shape[-1]))
    native.launch(
        "gather_backward", grad,
        indices=_flat(indices), grad_rows=_flat(grad_rows, -2), grad_values=grad,
    )  # fmt: skip
    return grad


def _flat(picks: Tensor, last: int = -1) -> Tensor:
    """With the axes from 1 to `last` as one."""
    rank = picks.dim() + last + 1
    return picks if rank == 2 else picks.unsqueeze(1).flatten(1, rank)
