"""Folds a batch norm into the linear layer before it, from the moments of that layer's input."""

import torch
from torch import Tensor

from .. import native
from ..layers import Norm
from . import checks, statistics
from .precision import cast
from .registry import op


def absorb_norm(weight: Tensor, norm: Norm, moments: Tensor | None, like: Tensor) -> Tensor:
    """The layer before its ReLU as one affine map, float64 `[C, F + 1]` with the bias last.

    Args:
        moments: in training, the sum of `[x; 1] [x; 1]^T` over this process's input rows.
        like: has the device and the precision to work in.
    """
    checks.tensor("the layer's weight", weight, ("C", "F"), like)
    layer = cast(weight, like.dtype), *statistics.parameters(norm, weight.shape[0], like)
    if moments is None:
        return _absorb_norm(*layer, None, *statistics.running(norm, like.dtype), float(norm.eps))[0]
    if ranks := statistics.ranks_of(norm):
        moments = statistics.sum_over_ranks(moments, ranks)
    folded, used = _absorb_norm(*layer, moments, None, None, float(norm.eps))
    statistics.track(norm, used, like.dtype)
    return folded


def moments_slope(grad_moments: Tensor) -> tuple[Tensor, Tensor]:
    """A and b, such that a row x that went into the moments has the gradient `x A + b`."""
    slope = grad_moments + grad_moments.T
    return slope[:-1, :-1], slope[-1, :-1]


@op()
def _absorb_norm_backward(
    weight: Tensor,
    gain: Tensor,
    bias: Tensor,
    moments: Tensor | None,
    eps: float,
    used: Tensor,
    grad_folded: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    grad_moments = used.new_empty(0) if moments is None else torch.empty_like(moments)
    grads = torch.empty_like(weight), torch.empty_like(gain), torch.empty_like(bias), grad_moments
    layer = *weight.shape, weight, gain, bias, eps, moments
    native.launch("absorb_norm_backward", weight, *layer, used, grad_folded, *grads)
    return grads


@op("folded", "used", backward=_absorb_norm_backward)
def _absorb_norm(
    weight: Tensor,
    gain: Tensor,
    bias: Tensor,
    moments: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    eps: float,
) -> tuple[Tensor, Tensor]:
    channels, width = weight.shape
    folded = weight.new_empty(channels, width + 1, dtype=torch.float64)
    used = folded.new_empty(2 * channels + 1)
    layer = channels, width, weight, gain, bias, eps, moments
    native.launch("absorb_norm", weight, *layer, mean, variance, folded, used)
    return folded, used
