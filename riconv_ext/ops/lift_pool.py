"""The lifting MLP fused with bin max-pooling, with no `[B, M, k, C]` tensor.

Each batch norm needs only the moments of its layer's input, and then folds into the weights. So
training is a chain of small differentiable ops: moments, absorb, moments, absorb, pool.
"""

import torch
from torch import Tensor

from .. import native, reference
from ..groups import Groups
from ..layers import LiftLike
from ..padding import zero_padding
from . import checks, words
from .absorb_norm import absorb_norm, moments_slope
from .bin_pool import bin_pool, check_slots
from .precision import cast, working_dtype
from .registry import op

HIDDEN, LIFTED, _MAX_WIDTH, _MAX_SLOTS = native.cpu_kernels.lift_sizes


def lift_pool(groups: Groups, lift: LiftLike) -> Tensor:
    """`bin_pool(lift(groups.features), groups)`, as `[B, M, bins, 64]`.

    It is fused for up to 16 features and 255 neighbours, and runs as those two stages beyond.
    """
    indices, offsets = check_slots(groups)
    first, second = lift.hidden, lift.output
    weight, output_weight = first.linear.weight, second.linear.weight
    checks.tensor("groups.features", groups.features, (*indices.shape, "F"), offsets)
    batch, queries, k, width = groups.features.shape
    if width != weight.shape[1]:
        raise ValueError(f"{width} features need a Lift({width}), not a Lift({weight.shape[1]})")
    checks.tensor("the lift's weight", output_weight, ("C", weight.shape[0]), offsets)
    if not native.has_kernels(offsets):
        return reference.lift_pool(groups._replace(features=groups.features.to(weight.dtype)), lift)
    if k > _MAX_SLOTS or not 1 <= width <= _MAX_WIDTH or output_weight.shape != (LIFTED, HIDDEN):
        rows = lift(groups.features.to(weight.dtype).flatten(0, 1), offsets[..., -1].flatten())
        return bin_pool(rows.unflatten(0, (batch, queries)), groups)

    x = cast(groups.features, working_dtype(weight.dtype))
    autocast = x.is_cuda and torch.is_autocast_enabled("cuda")
    moments = _feature_moments(x, offsets) if first.norm.training else None
    hidden = absorb_norm(weight, first.norm, moments, x)
    moments = _hidden_moments(x, hidden, offsets, autocast) if second.norm.training else None
    output = absorb_norm(output_weight, second.norm, moments, x)
    return cast(_lift_pool(x, hidden, output, offsets, autocast)[0], weight.dtype)


def _launch(name: str, x: Tensor, offsets: Tensor, autocast: bool, *rest: Tensor | None) -> None:
    tensor_cores = autocast or torch.backends.cuda.matmul.fp32_precision == "tf32"
    native.launch(name, x, *words.rows(x, offsets), *rest, tensor_cores=tensor_cores)


@op()
def _feature_moments_backward(x: Tensor, offsets: Tensor, grad_moments: Tensor) -> Tensor:
    matrix, constant = moments_slope(grad_moments)
    grad = (x.flatten(0, 1).double() @ matrix + constant).to(x.dtype)
    return zero_padding(grad, offsets[..., -1].flatten()).view(x.shape)


@op("moments", backward=_feature_moments_backward)
def _feature_moments(x: Tensor, offsets: Tensor) -> Tensor:
    moments = x.new_empty(x.shape[3] + 1, x.shape[3] + 1, dtype=torch.float64)
    native.launch("feature_moments", x, *words.rows(x, offsets), moments)
    return moments


@op()
def _hidden_moments_backward(
    x: Tensor, hidden: Tensor, offsets: Tensor, autocast: bool, needs_x: bool, grad_moments: Tensor
) -> tuple[Tensor, Tensor]:
    grad_x, grad_hidden = native.empty(x, x.shape if needs_x else (0,)), torch.empty_like(hidden)
    grads = grad_hidden, grad_x if needs_x else None
    _launch("hidden_moments_backward", x, offsets, autocast, hidden, grad_moments, *grads)
    return grad_x, grad_hidden


@op("moments", backward=_hidden_moments_backward)
def _hidden_moments(x: Tensor, hidden: Tensor, offsets: Tensor, autocast: bool) -> Tensor:
    moments = hidden.new_empty(HIDDEN + 1, HIDDEN + 1)
    _launch("hidden_moments", x, offsets, autocast, hidden, moments)
    return moments


@op()
def _lift_pool_backward(
    x: Tensor,
    hidden: Tensor,
    output: Tensor,
    offsets: Tensor,
    autocast: bool,
    winners: Tensor,
    needs_x: bool,
    grad_pooled: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    grad_x = native.empty(x, x.shape if needs_x else (0,))
    grad_layers = torch.empty_like(hidden), torch.empty_like(output)
    tensors = hidden, output, winners, grad_pooled, *grad_layers, grad_x if needs_x else None
    _launch("lift_pool_backward", x, offsets, autocast, *tensors)
    return grad_x, *grad_layers


@op("pooled", "winners", backward=_lift_pool_backward)
def _lift_pool(
    x: Tensor, hidden: Tensor, output: Tensor, offsets: Tensor, autocast: bool
) -> tuple[Tensor, Tensor]:
    batch, queries, edges = offsets.shape
    shape = batch, queries, edges - 1, LIFTED
    pooled, winners = native.empty(x, shape), native.empty(x, shape, torch.uint8)
    _launch("lift_pool", x, offsets, autocast, hidden, output, pooled, winners)
    return pooled, winners
