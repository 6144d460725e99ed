"""PointNet's last layer fused with its maximum over points, with no `[B, N, C]` tensor.

It is the lift's method on wider layers, whose products are left to torch: the batch norm folds into
the weights, a few clouds at a time are multiplied and pooled, and only winners have gradients.
"""

import torch
from torch import Tensor

from .. import native, reference
from ..layers import DenseLike
from ..padding import real_counts, zero_padding
from . import checks, words
from .absorb_norm import absorb_norm, moments_slope
from .precision import cast, product, working_dtype
from .registry import op
from .slabs import slabs


def dense_max(values: Tensor, layer: DenseLike, *, lengths: Tensor | None = None) -> Tensor:
    """The maximum over points of `layer(values)`: `[B, N, F]` to `[B, C]`, or 0 if none.

    `layer` is a `riconv_ext.nn.Dense`. `lengths` is `[B]`, how many of each cloud's rows are real.
    """
    if not (hasattr(layer, "linear") and hasattr(layer, "norm")):
        raise TypeError(f"layer must be a riconv_ext.nn.Dense, not {type(layer).__name__}")
    weight, norm = layer.linear.weight, layer.norm
    checks.tensor("values", values, ("B", "N", weight.shape[1]))
    lengths = checks.per_cloud("lengths", lengths, values)
    if not native.has_kernels(values):
        return reference.dense_max(values, layer, lengths=lengths)
    x = zero_padding(cast(values, working_dtype(weight.dtype)), lengths)
    moments = _dense_moments(x, lengths) if norm.training else None
    largest, _ = _dense_max(x, absorb_norm(weight, norm, moments, x), lengths)
    return cast(largest, weight.dtype)


@op()
def _dense_moments_backward(x: Tensor, grad_moments: Tensor) -> Tensor:
    matrix, constant = (part.to(x.dtype) for part in moments_slope(grad_moments))
    return product(x.flatten(0, 1), matrix).add_(constant).view(x.shape)


@op("moments", backward=_dense_moments_backward)
def _dense_moments(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Of rows whose padding is zero, and accurate even where their mean dwarfs their spread.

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


@op()
def _dense_max_backward(
    x: Tensor, folded: Tensor, winners: Tensor, grad_largest: Tensor
) -> tuple[Tensor, Tensor]:
    grads = native.empty(x, x.shape), torch.empty_like(folded)
    inputs = *x.shape, folded.shape[0], x, folded, winners, grad_largest
    native.launch("dense_max_backward", x, *inputs, *grads)
    return grads


@op("largest", "winners", backward=_dense_max_backward)
def _dense_max(x: Tensor, folded: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
    shape = x.shape[0], folded.shape[0]
    largest, winners = x.new_empty(shape), x.new_empty(shape, dtype=torch.int32)
    matrix = cast(folded[:, :-1], x.dtype).T
    for some in slabs(x, shape[1]):
        products = cast(x[some] @ matrix, x.dtype)  # autocast may lower the product's precision
        table = words.table(products, None if lengths is None else lengths[some])
        native.launch("dense_max", x, *table, x.shape[2], folded, largest[some], winners[some])
    return largest, winners
