"""Batch norm and ReLU in one op, with padding left out of the statistics."""

from typing import Any

import torch
from torch import Tensor, nn

from .. import layers, native, reference
from . import checks, ranks
from .clouds import read_layout
from .precision import cast, widen
from .registry import op, saved_tensors


def norm_relu(
    values: Tensor, norm: nn.Module, *, lengths: Tensor | None = None, ptr: Tensor | None = None
) -> Tensor:
    """`relu(norm(values))` for channels-last `values` `[B, N, C]`. Padded rows give 0.

    `norm` is a `BatchNorm1d` or a `SyncBatchNorm`, and its running statistics move as usual. They
    also stand in for the batch's when that has fewer than two rows. `lengths` is `[B]`, how many of
    each cloud's rows are real. `[N, C]` is the same with a `ptr` or without.
    """
    if ptr is not None or (lengths is None and getattr(values, "ndim", 3) == 2):
        return norm_relu(read_layout("values", values, "C", lengths, ptr)[0], norm).squeeze(0)
    is_plain = layers.is_plain_norm(norm)
    channels: Any = norm.num_features if is_plain else "C"
    checks.tensor("values", values, ("B", "N", channels))
    lengths = checks.per_cloud("lengths", lengths, values)
    if not is_plain:
        return layers.call_on_rows(norm, values, lengths).relu()
    if not native.has_kernels(values):
        return reference.norm_relu(values, norm, lengths=lengths)
    wide = widen(values)
    tensors = layers.norm_arguments(norm, wide.dtype)
    if norm.training:
        out, _ = _norm_relu(wide, *tensors, lengths, True, ranks.name_of(norm))
        layers.write_back(norm, tensors)
    else:
        out, _ = _norm_relu(wide, *tensors, lengths, False, "")
    return cast(out, values.dtype)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    values, weight, bias, _, _, _, ctx.eps, _, lengths, _, ctx.group = inputs
    ctx.save_for_backward(values, weight, bias, lengths, output[1])
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad_output: Tensor, _: None) -> tuple[Tensor, Tensor, Tensor]:
    return _norm_relu_backward(*saved_tensors(ctx), grad_output, ctx.eps, ctx.group)


@op(_backward, _setup_context, mutates=("mean", "variance", "batches"))
def _norm_relu(
    values: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    batches: Tensor | None,
    eps: float,
    momentum: float,
    lengths: Tensor | None,
    training: bool,
    group: str,
) -> tuple[Tensor, Tensor]:
    output = native.empty_like(values)
    statistics = values.new_empty(2 * values.shape[2] + 1, dtype=torch.float64)
    native.launch(
        "norm_relu", values, ranks.all_reduce(group),
        values=values, lengths=lengths, weight=weight, bias=bias, eps=eps, mean=mean,
        variance=variance, batches=batches, momentum=momentum, training=training, output=output,
        statistics=statistics,
    )  # fmt: skip
    return output, statistics


@op()
def _norm_relu_backward(
    values: Tensor,
    weight: Tensor,
    bias: Tensor,
    lengths: Tensor | None,
    statistics: Tensor,
    grad_output: Tensor,
    eps: float,
    group: str,
) -> tuple[Tensor, Tensor, Tensor]:
    grad_values = native.empty_like(values)
    grad_weight, grad_bias = torch.empty_like(weight), torch.empty_like(bias)
    native.launch(
        "norm_relu_backward", values, ranks.all_reduce(group),
        values=values, lengths=lengths, weight=weight, bias=bias, eps=eps, statistics=statistics,
        grad_output=grad_output, grad_values=grad_values, grad_weight=grad_weight,
        grad_bias=grad_bias,
    )  # fmt: skip
    return grad_values, grad_weight, grad_bias
