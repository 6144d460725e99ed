"""PointNet's last layer fused with its maximum over points, with no `[B, N, C]` tensor.

It is the lift's method on wider layers, whose products are left to torch: the batch norm folds into
the weights, a few clouds at a time are multiplied and pooled, and only winners have gradients.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import native, reference
from ..layers import DenseLike
from ..reference.padding import zero_padding
from . import checks
from .absorb_norm import absorb_norm
from .bin_pool import pool
from .registry import define
from .slabs import slabs

_RUN = 32  # rows in a first-level bin: short runs keep a CPU in cache and a GPU full


def dense_max(values: Tensor, layer: DenseLike, *, lengths: Tensor | None = None) -> Tensor:
    """The maximum over points of `layer(values)`: `[B, N, F]` to `[B, C]`, or 0 if none."""
    weight = layer.linear.weight
    checks.tensor("values", values, ("B", "N", weight.shape[1]))
    lengths = checks.per_cloud("lengths", lengths, values)
    if not native.has_kernels(values):
        return reference.dense_max(values, layer, lengths=lengths)
    x = zero_padding(values.to(checks.working_dtype(weight.dtype)), lengths)
    counts = reference.padding.real_counts(x, lengths)
    folded = absorb_norm(layer, _moments(x, counts) if layer.norm.training else None, x).to(x.dtype)
    largest, _ = _linear_max(x, folded[:, :-1], counts)
    return torch.where(counts[:, None] > 0, largest + folded[:, -1], 0).relu().to(weight.dtype)


def _run_moments(out: Tensor, x: Tensor, counts: Tensor) -> None:
    out.zero_()
    with torch.autocast(x.device.type, enabled=False):
        for clouds in slabs(x, x.shape[2]):
            out[:-1, :-1] += (x[clouds].mT @ x[clouds]).sum(0, dtype=torch.float64)
    out[-1, :-1] = out[:-1, -1] = x.sum(1).sum(0, dtype=torch.float64)
    out[-1, -1] = counts.sum()


def _moments_backward(_: Any, kept: list[Tensor], grad: Tensor) -> tuple[Tensor]:
    slope = (grad + grad.T).to(kept[0].dtype)
    return (F.linear(kept[0], slope[:-1, :-1], slope[-1, :-1]),)


_moments = define(
    "dense_moments(Tensor values, Tensor counts) -> Tensor",
    lambda x, _: x.new_empty(x.shape[2] + 1, x.shape[2] + 1, dtype=torch.float64),
    _run_moments,
    keep=lambda _, x, counts: (x,),
    backward=_moments_backward,
)


def _allocate(x: Tensor, weight: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
    shape = (x.shape[0], weight.shape[0])
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


def _run(out: tuple[Tensor, Tensor], x: Tensor, weight: Tensor, counts: Tensor) -> None:
    edges = torch.arange(0, max(x.shape[1], 1) + _RUN, _RUN, device=x.device)
    runs = torch.minimum(edges, counts[:, None, None]).int()
    used = F.pad((counts[:, None, None] + _RUN - 1) // _RUN, (1, 0)).int()
    for clouds in slabs(x, weight.shape[0]):
        in_runs, rows = pool((x[clouds] @ weight.T).to(x.dtype), None, runs[clouds])
        largest, run = pool(in_runs[:, 0], None, used[clouds])
        out[0][clouds] = largest[:, 0, 0]
        out[1][clouds] = rows[:, 0].gather(1, run[:, 0].clamp(min=0).long())[:, 0].clamp(min=0)


def _run_backward(out: tuple[Tensor, Tensor], *inputs: Tensor) -> None:
    (grad_x, grad_weight), (x, weight, winners, grad) = out, inputs
    grad_x.zero_(), grad_weight.zero_()
    if x.numel() == 0:
        return
    rows = winners + x.shape[1] * torch.arange(len(x), device=x.device)[:, None]
    grad_weight += F.embedding_bag(rows.T, x.flatten(0, 1), mode="sum", per_sample_weights=grad.T)
    for clouds in slabs(grad[..., None], x.shape[2]):
        shares = (grad[clouds, :, None] * weight).flatten(0, 1)
        grad_x.flatten(0, 1).index_add_(0, rows[clouds].flatten(), shares)


_linear_max_backward = define(
    "linear_max_backward(Tensor values, Tensor weight, Tensor winners, Tensor grad) "
    "-> (Tensor, Tensor)",
    lambda x, weight, *_: (x.new_empty(x.shape), weight.new_empty(weight.shape)),
    _run_backward,
)
_linear_max = define(
    "linear_max(Tensor values, Tensor weight, Tensor counts) -> (Tensor, Tensor)",
    _allocate,
    _run,
    keep=lambda out, x, weight, _: (x, weight, out[1]),
    backward=lambda _, kept, grad: _linear_max_backward(*kept, grad),
)
