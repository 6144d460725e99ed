"""The lifting MLP fused with bin max-pooling, with no `[B, M, k, C]` tensor.

Each batch norm needs only the moments of its layer's input, and then folds into the weights. So
training is a chain of small differentiable ops: moments, absorb, moments, absorb, pool.
"""

from typing import Any

import torch
from torch import Tensor

from .. import native, reference
from ..groups import Groups
from ..layers import LiftLike
from . import checks, words
from .absorb_norm import absorb_norm
from .bin_pool import bin_pool, check_slots
from .registry import define

# The fused kernels' sizes, as in csrc/kernels.h.
HIDDEN, LIFTED, MAX_WIDTH, MAX_SLOTS = 32, 64, 16, 255


def lift_pool(groups: Groups, lift: LiftLike) -> Tensor:
    """`bin_pool(lift(groups.features), groups)`, as `[B, M, bins, 64]`.

    It is fused for up to 16 features and 255 neighbours, and runs as those two stages beyond.
    """
    indices, offsets = check_slots(groups)
    weight, output_weight = lift.hidden.linear.weight, lift.output.linear.weight
    checks.tensor("groups.features", groups.features, (*indices.shape, "F"), offsets)
    if (width := groups.features.shape[3]) != weight.shape[1]:
        raise ValueError(f"{width} features need a Lift({width}), not a Lift({weight.shape[1]})")
    checks.tensor("the lift's weight", output_weight, ("C", weight.shape[0]), offsets)
    if not native.has_kernels(offsets):
        return reference.lift_pool(groups._replace(features=groups.features.to(weight.dtype)), lift)
    batch, queries, k = indices.shape
    if k > MAX_SLOTS or not 1 <= width <= MAX_WIDTH or output_weight.shape != (LIFTED, HIDDEN):
        rows = lift(groups.features.to(weight.dtype).flatten(0, 1), offsets[..., -1].flatten())
        return bin_pool(rows.unflatten(0, (batch, queries)), groups)

    x = groups.features.to(checks.working_dtype(weight.dtype))
    fast = _allows_tensor_cores(x)
    hidden = absorb_norm(
        lift.hidden, _feature_moments(x, offsets) if lift.hidden.norm.training else None, x
    )
    moments = _hidden_moments(x, hidden, offsets, fast) if lift.output.norm.training else None
    pooled, _ = _lift_pool(x, hidden, absorb_norm(lift.output, moments, x), offsets, fast)
    return pooled.to(weight.dtype)


@torch.compiler.assume_constant_result
def _allows_tf32() -> bool:
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


def _allows_tensor_cores(x: Tensor) -> bool:
    return _allows_tf32() or (x.is_cuda and torch.is_autocast_enabled("cuda"))


def _square(size: int, like: Tensor) -> Tensor:
    return like.new_empty(size + 1, size + 1, dtype=torch.float64)


def _allocate_grads(x: Tensor, for_x: bool, *weights: Tensor) -> tuple[Tensor, ...]:
    return x.new_empty(x.shape if for_x else 0), *(w.new_empty(w.shape) for w in weights)


def _feature_moments_backward(_: Any, kept: list[Tensor], grad: Tensor) -> tuple[Tensor]:
    x, offsets = kept
    slope = grad + grad.T
    real = torch.arange(x.shape[2], device=x.device) < offsets[..., -1:]
    grad_x = x.double() @ slope[:-1, :-1] + slope[-1, :-1]
    return (torch.where(real[..., None], grad_x.to(x.dtype), 0),)


_feature_moments = define(
    "feature_moments(Tensor features, Tensor offsets) -> Tensor",
    lambda x, _: _square(x.shape[3], x),
    lambda out, x, offsets: native.launch("feature_moments", x, *words.rows(x, offsets), out),
    keep=lambda _, *inputs: inputs,
    backward=_feature_moments_backward,
)


def _launch(name: str, x: Tensor, offsets: Tensor, fast: bool, *rest: Tensor | None) -> None:
    native.launch(name, x, *words.rows(x, offsets), *rest, tensor_cores=fast)


def _run_hidden_moments_backward(out: tuple[Tensor, Tensor], *inputs: Any) -> None:
    x, hidden, offsets, fast, for_x, grad = inputs
    grad_x = out[0] if for_x else None
    _launch("hidden_moments_backward", x, offsets, fast, hidden, grad, out[1], grad_x)


_HIDDEN_INPUTS = "Tensor features, Tensor hidden, Tensor offsets, bool tensor_cores"
_hidden_moments_backward = define(
    f"hidden_moments_backward({_HIDDEN_INPUTS}, bool for_features, Tensor grad) "
    "-> (Tensor, Tensor)",
    lambda x, hidden, offsets, fast, for_x, grad: _allocate_grads(x, for_x, hidden),
    _run_hidden_moments_backward,
)
_hidden_moments = define(
    f"hidden_moments({_HIDDEN_INPUTS}) -> Tensor",
    lambda x, *_: _square(HIDDEN, x),
    lambda out, x, hidden, offsets, fast: _launch("hidden_moments", x, offsets, fast, hidden, out),
    keep=lambda _, *inputs: inputs,
    backward=lambda needs, kept, grad: _hidden_moments_backward(*kept, needs[0], grad),
)


def _allocate_pooled(x: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    shape = (*x.shape[:2], rest[2].shape[2] - 1, LIFTED)
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.uint8)


def _run_pool(out: tuple[Tensor, Tensor], *inputs: Any) -> None:
    x, hidden, output, offsets, fast = inputs
    _launch("lift_pool", x, offsets, fast, hidden, output, *out)


def _run_pool_backward(out: tuple[Tensor, ...], *inputs: Any) -> None:
    x, hidden, output, offsets, fast, winners, for_x, grad = inputs
    grads = (*out[1:], out[0] if for_x else None)
    _launch("lift_pool_backward", x, offsets, fast, hidden, output, winners, grad, *grads)


_POOL_INPUTS = "Tensor features, Tensor hidden, Tensor output, Tensor offsets, bool tensor_cores"
_lift_pool_backward = define(
    f"lift_pool_backward({_POOL_INPUTS}, Tensor winners, bool for_features, Tensor grad) "
    "-> (Tensor, Tensor, Tensor)",
    lambda x, hidden, output, *rest: _allocate_grads(x, rest[3], hidden, output),
    _run_pool_backward,
)
_lift_pool = define(
    f"lift_pool({_POOL_INPUTS}) -> (Tensor, Tensor)",
    _allocate_pooled,
    _run_pool,
    keep=lambda out, *inputs: (*inputs, out[1]),
    backward=lambda needs, kept, grad: _lift_pool_backward(*kept, needs[0], grad),
)
