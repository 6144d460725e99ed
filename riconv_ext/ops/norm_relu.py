"""Batch norm and ReLU in one op, with padding left out of the statistics."""

from typing import Any

import torch
from torch import Tensor

from .. import native, reference
from ..layers import Norm
from . import checks, statistics, words
from .registry import define


def norm_relu(values: Tensor, norm: Norm, *, lengths: Tensor | None = None) -> Tensor:
    """`relu(norm(values))` for channels-last `values` `[B, N, C]`. Padded rows give 0.

    `norm` is a `BatchNorm1d` or a `SyncBatchNorm`, and its running statistics move as usual.
    """
    checks.tensor("values", values, ("B", "N", norm.num_features))
    lengths = checks.per_cloud("lengths", lengths, values)
    if not native.has_kernels(values):
        return reference.norm_relu(values, norm, lengths=lengths)
    wide = checks.widen(values)
    inputs = (wide, *statistics.parameters(norm, wide.shape[2], wide), lengths)
    if norm.training:
        out, used = _norm_relu(*inputs, None, None, statistics.ranks_of(norm))
        statistics.track(norm, used, wide.dtype)
    else:
        out, _ = _norm_relu(*inputs, *statistics.running(norm, wide.dtype), "")
    return out.to(values.dtype)


def _words(
    values: Tensor, gain: Tensor, bias: Tensor, eps: float, lengths: Tensor | None
) -> words.Words:
    return *words.table(values, lengths), gain, bias, eps


def _allocate(values: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    used = values.new_empty(2 * values.shape[2] + 1, dtype=torch.float64)
    return values.new_empty(values.shape), used


def _run(out: tuple[Tensor, Tensor], values: Tensor, *rest: Any) -> None:
    *_, lengths, mean, variance, ranks = rest
    sums = None
    if mean is None:
        sums = torch.empty_like(out[1])
        native.launch("channel_sums", values, *words.table(values, lengths), sums)
        sums = statistics.sum_over(ranks, sums)
    native.launch("norm_relu", values, *_words(values, *rest[:4]), sums, mean, variance, *out)


def _run_backward(out: tuple[Tensor, Tensor], *inputs: Any) -> None:
    (grad_values, grad_norm), (used, training, ranks, grad) = out, inputs[5:]
    shared = (*_words(*inputs[:5]), used, grad)
    native.launch("norm_relu_sums", grad, *shared, grad_norm)
    over_ranks = statistics.sum_over(ranks, grad_norm) if training else None
    native.launch("norm_relu_backward", grad, *shared, over_ranks, grad_values)


def _backward(_: Any, kept: list[Any], grad: Tensor) -> tuple[Tensor, ...]:
    grad_values, grad_norm = _norm_relu_backward(*kept, grad)
    return grad_values, *grad_norm.unbind()


_INPUTS = "Tensor values, Tensor gain, Tensor bias, float eps, Tensor? lengths"
_norm_relu_backward = define(
    f"norm_relu_backward({_INPUTS}, Tensor statistics, bool training, str ranks, Tensor grad) "
    "-> (Tensor, Tensor)",
    lambda values, *_: (values.new_empty(values.shape), values.new_empty(2, values.shape[2])),
    _run_backward,
)
_norm_relu = define(
    f"norm_relu({_INPUTS}, Tensor? mean, Tensor? variance, str ranks) -> (Tensor, Tensor)",
    _allocate,
    _run,
    keep=lambda out, *inputs: (*inputs[:5], out[1], inputs[5] is None, inputs[7]),
    backward=_backward,
)
