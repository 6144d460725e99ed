"""Which modules a kernel may stand in for, and their tensors.

A fused op reads a module's tensors and never calls it. So it must be exactly the class that the
kernel computes, with no hooks. Any other module is called as it is.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import type_before_parametrizations

from .padding import is_real, zero_padding
from .torch_internals import buffer, child, is_intercepted, parameter

# The weight, bias, running mean and variance, count of batches if tracked, eps and momentum.
NormArguments = tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None, float, float]

_KINDS: dict[type, str] = {nn.Linear: "Linear", nn.BatchNorm1d: "Norm", nn.SyncBatchNorm: "Norm"}
_OUR_LAYERS: list[type] = []


def fusable[Layer: type[nn.Module]](layer: Layer) -> Layer:
    """Marks one of `riconv_ext.nn`'s classes, which take `(rows, lengths)`."""
    _KINDS[layer] = layer.__name__
    _OUR_LAYERS.append(layer)
    return layer


def _kind_of(module: Any) -> str | None:
    return _KINDS.get(type(module)) or _KINDS.get(type_before_parametrizations(module))


def is_plain(module: nn.Module, kind: str) -> bool:
    return _kind_of(module) == kind and not is_intercepted(module)


def is_plain_norm(norm: Any) -> bool:
    return _is_usual_norm(norm) and not is_intercepted(norm)


def _is_usual_norm(norm: Any) -> bool:
    return _kind_of(norm) == "Norm" and norm.affine and buffer(norm, "running_mean") is not None


def plain_parts(layer: nn.Module) -> tuple[Any, Any] | None:
    """The linear layer and the norm of a `Dense`, if a kernel may stand in for all three."""
    if _kind_of(layer) != "Dense":
        return None
    linear, norm = child(layer, "linear"), child(layer, "norm")
    if _kind_of(linear) != "Linear" or parameter(linear, "bias") is not None:
        return None
    return (
        (linear, norm) if _is_usual_norm(norm) and not is_intercepted(layer, linear, norm) else None
    )


def call_on_rows(module: nn.Module, rows: Tensor, lengths: Tensor | None) -> Tensor:
    """`module` on each real row of `[B, N, C]`, and 0 for padding."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"a layer must be a torch.nn.Module, not {type(module).__name__}")
    if isinstance(module, tuple(_OUR_LAYERS)):
        found = module(rows, lengths)
        is_zeroed = type(module) in _OUR_LAYERS and not is_intercepted(module)
        return found if is_zeroed else zero_padding(found, lengths)
    if lengths is None:
        return module(rows.flatten(0, 1)).unflatten(0, rows.shape[:2])
    real = is_real(rows, lengths)
    found = module(rows[real])
    return found.new_zeros(*real.shape, found.shape[1]).index_put((real,), found)


def norm_arguments(norm: Any, dtype: torch.dtype) -> NormArguments:
    """In that precision, for a kernel to check. A momentum of -1 is a cumulative average."""
    weight, bias = parameter(norm, "weight"), parameter(norm, "bias")
    mean, variance = buffer(norm, "running_mean"), buffer(norm, "running_var")
    if bias is None:
        bias = torch.zeros_like(weight)
    if not dtype == weight.dtype == mean.dtype:
        weight, bias, mean, variance = (x.to(dtype) for x in (weight, bias, mean, variance))
    if not (norm.training and norm.track_running_stats):
        return weight, bias, mean, variance, None, float(norm.eps), 0.0
    batches = buffer(norm, "num_batches_tracked")
    momentum = -1.0 if norm.momentum is None else float(norm.momentum)
    return weight, bias, mean, variance, batches, float(norm.eps), momentum


def write_back(norm: Any, arguments: NormArguments) -> None:
    """Stores running statistics that a kernel moved in another precision."""
    _, _, mean, variance, batches, _, _ = arguments
    if batches is not None and mean is not buffer(norm, "running_mean"):
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)
