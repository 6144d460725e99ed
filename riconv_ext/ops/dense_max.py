"""PointNet's last layer fused with its maximum over points, with no `[B, N, C]` tensor.

It is the lift's method on wider layers, whose products are left to torch: the batch norm folds into
the weights, a few clouds at a time are multiplied and pooled, and only maxima have gradients.
"""

from typing import Any

import torch
from torch import Tensor, nn

from .. import layers, native, reference
from ..padding import real_counts, zero_padding
from ..torch_internals import parameter
from . import checks, ranks
from .clouds import owners, read_layout
from .precision import cast, product, working_dtype
from .registry import op, saved_tensors
from .slabs import slabs


def dense_max(
    values: Tensor, layer: nn.Module, *, lengths: Tensor | None = None, ptr: Tensor | None = None
) -> Tensor:
    """The maximum over points of `layer(values)`: `[B, N, F]` to `[B, C]`, or 0 if none.

    `layer` is a `riconv_ext.nn.Dense`. `lengths` is `[B]`, how many of each cloud's rows are real;
    or `values` is `[N, F]`, and `ptr` is `[B + 1]`, where each cloud starts.
    """
    rows, lengths, ptr = read_layout("values", values, "F", lengths, ptr)
    if rows is not values and ptr is None:
        return dense_max(rows, layer).squeeze(0)
    if not (parts := layers.plain_parts(layer)):
        return _largest_row(layers.call_on_rows(layer, rows, lengths), lengths, ptr)
    if not native.has_kernels(values):
        return reference.dense_max(values, layer, lengths=lengths, ptr=ptr)
    linear, norm = parameter(parts[0], "weight"), parts[1]
    checks.tensor("values", values, ("B", "N", linear.shape[1])[ptr is not None :])
    x = zero_padding(cast(rows, working_dtype(linear.dtype)), lengths)
    tensors = layers.norm_arguments(norm, x.dtype)
    largest, *_ = _dense_max(
        x, cast(linear, x.dtype), *tensors, lengths, ptr, norm.training, ranks.name_of(norm)
    )
    layers.write_back(norm, tensors)
    return cast(largest, linear.dtype)


def _largest_row(rows: Tensor, lengths: Tensor | None, ptr: Tensor | None) -> Tensor:
    if ptr is not None:
        clouds = owners(ptr, rows.shape[1])[:, None].expand_as(rows[0])
        largest = rows.new_zeros(ptr.shape[0] - 1, rows.shape[2])
        return largest.scatter_reduce(0, clouds, rows[0], "amax", include_self=False)
    counts = real_counts(rows, lengths)[:, None]
    rows = nn.functional.pad(rows, (0, 0, 0, 1))
    is_padding = torch.arange(rows.shape[1], device=rows.device) >= counts.clamp(min=1)
    return rows.masked_fill(is_padding[..., None], -torch.inf).max(1).values


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, linear, weight, bias, _, _, _, ctx.eps, _, _, _, ctx.training, ctx.ranks = inputs
    _, argmax, matrix, saved = output
    ctx.save_for_backward(x, linear, weight, bias, argmax, matrix, saved)
    ctx.mark_non_differentiable(matrix, saved)


def _backward(ctx: Any, grad_largest: Tensor, *_: None) -> tuple[Tensor, ...]:
    return _dense_max_backward(*saved_tensors(ctx), grad_largest, ctx.eps, ctx.training, ctx.ranks)


@op(_backward, _setup_context, mutates=("mean", "variance", "batches"))
def _dense_max(
    x: Tensor,
    linear: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    batches: Tensor | None,
    eps: float,
    momentum: float,
    lengths: Tensor | None,
    ptr: Tensor | None,
    training: bool,
    group: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    channels, width = linear.shape
    checks.tensor("values", x, ("B", "N", width), linear)
    moments = None
    if training:
        products = _sum_products(x, lengths)
        moments = torch.cat([product(linear.double(), products[:-1]), products[-1:]])
        ranks.add_up(moments, group)
    matrix, shift = torch.empty_like(linear), linear.new_empty(channels)
    saved = linear.new_empty(channels + 1, width + 5, dtype=torch.float64)
    native.launch(
        "fold_batch_norm", x,
        linear=linear, weight=weight, bias=bias, eps=eps, saved=saved, mean=mean, variance=variance,
        batches=batches, momentum=momentum, moments=moments, matrix=matrix, shift=shift,
    )  # fmt: skip
    if ptr is not None:
        return *_pool_packed(x, ptr, matrix, shift), matrix, saved
    shape = x.shape[0], channels
    largest, argmax = x.new_empty(shape), x.new_empty(shape, dtype=torch.int32)
    if lengths is not None:
        checks.tensor("lengths", lengths, shape[:1], x, kind="integer")
    for some in slabs(x, channels):
        native.launch(
            "dense_max", x,
            values=cast(x[some] @ matrix.T, x.dtype),  # autocast may lower the product's precision
            lengths=None if lengths is None else lengths[some], shift=shift, largest=largest[some],
            argmax=argmax[some],
        )  # fmt: skip
    return largest, argmax, matrix, saved


def _pool_packed(x: Tensor, ptr: Tensor, matrix: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    """`ptr` cannot be read, so slabs cut through clouds, and their maxima are merged."""
    checks.tensor("ptr", ptr, ("B + 1",), x, kind="int64")
    checks.tensor("values", x, (1, "N", "F"))
    shape, size = (ptr.shape[0] - 1, shift.shape[0]), x.shape[1]
    largest, argmax = x.new_zeros(shape), x.new_full(shape, -1, dtype=torch.int32)
    own, own_argmax = torch.empty_like(largest), torch.empty_like(argmax)
    for some in slabs(x.transpose(0, 1), shape[1]):
        # The batch's two ends stay as they are, for the kernel to check.
        starts = ptr.clamp(min=some.start) if some.start > 0 else ptr
        starts = starts.clamp(max=some.stop) if some.stop < size else starts
        native.launch(
            "dense_max", x,
            ptr=starts - some.start, values=cast(x[:, some] @ matrix.T, x.dtype), shift=shift,
            largest=own, argmax=own_argmax,
        )  # fmt: skip
        stays = (own <= largest) | largest.isnan()
        largest, argmax = largest.where(stays, own), argmax.where(stays, own_argmax + some.start)
    return largest, argmax


@op()
def _dense_max_backward(
    x: Tensor,
    linear: Tensor,
    weight: Tensor,
    bias: Tensor,
    argmax: Tensor,
    matrix: Tensor,
    saved: Tensor,
    grad_largest: Tensor,
    eps: float,
    training: bool,
    group: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    grad_x, grad_linear = native.empty_like(x), torch.empty_like(linear)
    grad_weight, grad_bias = torch.empty_like(weight), torch.empty_like(bias)
    norm_gradient = saved.new_empty(linear.shape[0], 2)
    native.launch(
        "dense_max_backward", x,
        values=x, matrix=matrix, argmax=argmax, grad_largest=grad_largest, grad_values=grad_x,
        linear=linear, weight=weight, bias=bias, eps=eps, saved=saved, grad_linear=grad_linear,
        grad_weight=grad_weight, grad_bias=grad_bias, norm_gradient=norm_gradient,
    )  # fmt: skip
    if training:  # each row's output z has the further gradient slope (z - mean) + offset
        slope, offset = ranks.add_up(norm_gradient, group).T
        wide = linear.double()
        constant = (offset - slope * saved[:-1, -4]) @ wide
        rows = grad_x.flatten(0, 1).add_(constant.to(x.dtype))
        rows.addmm_(x.flatten(0, 1), ((wide.T * slope) @ wide).to(x.dtype))
    return grad_x, grad_linear, grad_weight, grad_bias


def _sum_products(x: Tensor, lengths: Tensor | None) -> Tensor:
    """The sum of `[x; 1] [x; 1]^T`, where padding is zero, accurate even far from the origin.

    Each cloud's squares are summed about its own mean, which then comes back in double.
    """
    width, counts = x.shape[2], real_counts(x, lengths)[:, None]
    means, sums = x.sum(1) / counts.clamp(min=1), x.new_zeros(x.shape[0], width)
    moments = x.new_zeros(width + 1, width + 1, dtype=torch.float64)
    for some in slabs(x, width):
        offsets = x[some] - means[some, None]
        offsets = offsets if lengths is None else zero_padding(offsets, lengths[some])
        moments[:-1, :-1] += product(offsets.mT, offsets).sum(0, dtype=torch.float64)
        sums[some] = offsets.sum(1)  # what rounding the mean left over
    means, sums = means.double(), sums.double()
    totals = sums + counts * means
    moments[:-1, :-1] += means.T @ totals + sums.T @ means
    moments[-1, :-1] = moments[:-1, -1] = totals.sum(0)
    moments[-1, -1] = counts.sum()
    return moments
