"""Folds a batch norm into the linear layer before it, from the moments of that layer's input."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import native
from ..layers import DenseLike
from . import checks, statistics
from .registry import define


def absorb_norm(layer: DenseLike, moments: Tensor | None, like: Tensor) -> Tensor:
    """The layer before its ReLU as one affine map, float64 `[C, F + 1]` with the bias last.

    Args:
        moments: in training, the sum of `[x; 1] [x; 1]^T` over this process's input rows.
        like: has the device and the precision to work in.
    """
    norm, weight = layer.norm, layer.linear.weight
    checks.tensor("the layer's weight", weight, ("C", "F"), like)
    inputs = (weight.to(like.dtype), *statistics.parameters(norm, weight.shape[0], like))
    if moments is None:
        return _absorb_norm(*inputs, None, *statistics.running(norm, like.dtype))[0]
    moments = statistics.sum_over(statistics.ranks_of(norm), moments)
    folded, used = _absorb_norm(*inputs, moments, None, None)
    statistics.track(norm, used, like.dtype)
    return folded


def _allocate(weight: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    channels, width = weight.shape
    folded = weight.new_empty(channels, width + 1, dtype=torch.float64)
    return folded, folded.new_empty(2 * channels + 1)


def _allocate_backward(weight: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    moments, channels = rest[3], weight.shape[0]
    grad_moments = weight.new_empty(0 if moments is None else moments.shape, dtype=torch.float64)
    grads = (weight.new_empty(shape) for shape in (weight.shape, channels, channels))
    return *grads, grad_moments


def _launch(name: str, out: tuple[Tensor, ...], weight: Tensor, *rest: Any) -> None:
    native.launch(name, weight, *weight.shape, weight, *rest, *out)


def _backward(_: Any, kept: list[Any], grad: Tensor) -> tuple[Tensor | None, ...]:
    *grad_layer, grad_moments = _absorb_norm_backward(*kept, grad)
    return *grad_layer, None, grad_moments


_LAYER = "Tensor weight, Tensor gain, Tensor bias, float eps, Tensor? moments"
_absorb_norm_backward = define(
    f"absorb_norm_backward({_LAYER}, Tensor statistics, Tensor grad) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    _allocate_backward,
    partial(_launch, "absorb_norm_backward"),
)
_absorb_norm = define(
    f"absorb_norm({_LAYER}, Tensor? mean, Tensor? variance) -> (Tensor, Tensor)",
    _allocate,
    partial(_launch, "absorb_norm"),
    keep=lambda out, *inputs: (*inputs[:5], out[1]),
    backward=_backward,
)
