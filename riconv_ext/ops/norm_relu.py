"""Batch norm and ReLU in one op, with padding left out of the statistics."""

import torch
from torch import Tensor

from .. import native, reference
from ..layers import Norm
from . import checks, statistics, words
from .precision import cast, widen
from .registry import op


def norm_relu(values: Tensor, norm: Norm, *, lengths: Tensor | None = None) -> Tensor:
    """`relu(norm(values))` for channels-last `values` `[B, N, C]`. Padded rows give 0.

    `norm` is a `BatchNorm1d` or a `SyncBatchNorm`, and its running statistics move as usual.
    `lengths` is `[B]`, how many of each cloud's rows are real.
    """
    if not hasattr(norm, "running_mean"):
        raise TypeError(f"norm must be a BatchNorm1d or a SyncBatchNorm, not {type(norm).__name__}")
    checks.tensor("values", values, ("B", "N", norm.num_features))
    lengths = checks.per_cloud("lengths", lengths, values)
    if not native.has_kernels(values):
        return reference.norm_relu(values, norm, lengths=lengths)
    wide = widen(values)
    inputs = wide, *statistics.parameters(norm, wide.shape[2], wide), float(norm.eps), lengths
    if norm.training:
        out, used = _norm_relu(*inputs, None, None, True, statistics.ranks_of(norm))
        statistics.track(norm, used, wide.dtype)
    else:
        out, _ = _norm_relu(*inputs, *statistics.running(norm, wide.dtype), False, "")
    return cast(out, values.dtype)


@op()
def _norm_relu_backward(
    values: Tensor,
    gain: Tensor,
    bias: Tensor,
    eps: float,
    lengths: Tensor | None,
    training: bool,
    ranks: str,
    used: Tensor,
    grad_out: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    grad_values = native.empty(values, values.shape)
    grad_gain, grad_bias = torch.empty_like(gain), torch.empty_like(bias)
    sums = used.new_empty(2, values.shape[2]) if training else None
    inputs = *words.table(values, lengths), gain, bias, eps, used, grad_out
    native.launch("norm_relu_backward_sums", values, *inputs, grad_gain, grad_bias, sums)
    if sums is not None:
        statistics.add_up(sums, ranks)
    native.launch("norm_relu_backward", values, *inputs, sums, grad_values)
    return grad_values, grad_gain, grad_bias


@op("out", "used", backward=_norm_relu_backward)
def _norm_relu(
    values: Tensor,
    gain: Tensor,
    bias: Tensor,
    eps: float,
    lengths: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    ranks: str,
) -> tuple[Tensor, Tensor]:
    out, table = native.empty(values, values.shape), words.table(values, lengths)
    used, sums = values.new_empty(2 * values.shape[2] + 1, dtype=torch.float64), None
    if training:
        sums = torch.empty_like(used)
        native.launch("norm_relu_sums", values, *table, sums)
        statistics.add_up(sums, ranks)
    native.launch("norm_relu", values, *table, gain, bias, eps, sums, mean, variance, out, used)
    return out, used
