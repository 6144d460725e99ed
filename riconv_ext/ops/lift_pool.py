"""The lifting MLP fused with bin max-pooling, with no `[B, M, k, C]` tensor.

Each batch norm needs only the moments of its layer's input, and then folds into the weights.
"""

from typing import Any

import torch
from torch import Tensor, nn

from .. import layers, native
from ..groups import Groups
from ..torch_internals import child, parameter
from . import checks, ranks
from .bin_pool import bin_pool, bin_pool_backward, check_slots, is_flat, with_batch_axis
from .precision import allows_tf32, cast, is_autocast, working_dtype
from .registry import op, saved_tensors

HIDDEN, LIFTED, _MAX_WIDTH, _MAX_SLOTS = native.cpu_kernels.lift_sizes


def lift_pool(groups: Groups, lift: nn.Module) -> Tensor:
    """`bin_pool(lift(groups.features), groups)`, as `[B, M, bins, 64]`.

    It is fused for up to 16 features and 255 neighbours, and runs as those two stages beyond.
    """
    if is_flat(groups):
        return lift_pool(with_batch_axis(groups), lift).squeeze(0)
    indices, offsets = check_slots(groups)
    checks.tensor("groups.features", groups.features, (*indices.shape, "F"), offsets)
    return pool_with_lift(Groups(groups.features, indices, offsets), lift, None)


def pool_with_lift(groups: Groups, lift: nn.Module, values: Tensor | None) -> Tensor:
    """The same for checked groups, after the channels of `bin_pool(values, groups)`."""
    features, indices, offsets = groups
    _, _, k, width = features.shape
    if not (parts := fusable_parts(lift, k, width, features)):
        return _pool_in_stages(groups, lift, values)
    first, first_norm, second, second_norm = parts
    first_matrix, second_matrix = parameter(first, "weight"), parameter(second, "weight")
    dtype = working_dtype(first_matrix.dtype)
    x = cast(features, dtype)
    hidden = layers.norm_arguments(first_norm, dtype)
    output = layers.norm_arguments(second_norm, dtype)
    pooled, *_ = _lift_pool(
        x, None if values is None else cast(values, dtype),
        cast(first_matrix, dtype), *hidden, cast(second_matrix, dtype), *output,
        None if values is None else indices, offsets,
        first_norm.training, is_autocast(x), ranks.name_of(first_norm),
    )  # fmt: skip
    layers.write_back(first_norm, hidden)
    layers.write_back(second_norm, output)
    return cast(pooled, first_matrix.dtype) if values is None else pooled


def fusable_parts(lift: nn.Module, k: int, width: int, like: Tensor) -> tuple[Any, ...] | None:
    """Each layer's linear module and norm, if a kernel may stand in for the lift."""
    if not (layers.is_plain(lift, "Lift") and native.has_kernels(like)):
        return None
    first = layers.plain_parts(child(lift, "hidden"))
    second = layers.plain_parts(child(lift, "output"))
    if not (first and second):
        return None
    (inner, a), (outer, b) = first, second
    if width != inner.in_features:
        raise ValueError(f"{width} features need a Lift({width}), not a Lift({inner.in_features})")
    fits = k <= _MAX_SLOTS and 1 <= width <= _MAX_WIDTH
    fits = fits and inner.out_features == HIDDEN and outer.out_features == LIFTED
    # Behind a frozen norm, the next one's input can be too far from centred to sum in float.
    if not fits or a.training != b.training:
        return None
    if a.training and (a.track_running_stats, ranks.name_of(a)) != (
        b.track_running_stats,
        ranks.name_of(b),
    ):
        return None
    return inner, a, outer, b


def _pool_in_stages(groups: Groups, lift: nn.Module, values: Tensor | None) -> Tensor:
    features, indices, offsets = groups
    dtype = next(lift.parameters(), features).dtype
    rows = layers.call_on_rows(lift, features.to(dtype).flatten(0, 1), offsets[..., -1].flatten())
    lifted = bin_pool(rows.unflatten(0, indices.shape[:2]), groups)
    return lifted if values is None else torch.cat([bin_pool(values, groups), lifted], 3)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    features, values = inputs[:2]
    *first, _, _, _, ctx.hidden_eps, _ = inputs[2:10]
    *second, _, _, _, ctx.output_eps, _ = inputs[10:18]
    _, offsets, ctx.training, ctx.autocast, ctx.group = inputs[18:]
    _, argmax, lifted_argmax, first_saved, second_saved = output
    ctx.save_for_backward(
        argmax, features, offsets, lifted_argmax, *first, first_saved, *second, second_saved
    )
    ctx.mark_non_differentiable(first_saved, second_saved)
    ctx.size = 0 if values is None else values.shape[1]


def _backward(ctx: Any, grad_pooled: Tensor, *_: None) -> tuple[Tensor | None, ...]:
    argmax, *saved = saved_tensors(ctx)
    needs_features, needs_values = ctx.needs_input_grad[:2]
    modes = ctx.hidden_eps, ctx.output_eps, needs_features, ctx.training, ctx.autocast, ctx.group
    grad_features, *grads = _lift_pool_backward(*saved, grad_pooled, *modes)
    grad_values = None
    if needs_values:
        grad_values = bin_pool_backward(argmax, grad_pooled, argmax.shape[0], ctx.size)
    return grad_features, grad_values, *grads[:3], *[None] * 5, *grads[3:]


_RUNNING = [f"{a}_{b}" for a in ("hidden", "output") for b in ("mean", "variance", "batches")]


@op(_backward, _setup_context, mutates=_RUNNING)
def _lift_pool(
    features: Tensor,
    values: Tensor | None,
    hidden_linear: Tensor,
    hidden_weight: Tensor,
    hidden_bias: Tensor,
    hidden_mean: Tensor,
    hidden_variance: Tensor,
    hidden_batches: Tensor | None,
    hidden_eps: float,
    hidden_momentum: float,
    output_linear: Tensor,
    output_weight: Tensor,
    output_bias: Tensor,
    output_mean: Tensor,
    output_variance: Tensor,
    output_batches: Tensor | None,
    output_eps: float,
    output_momentum: float,
    indices: Tensor | None,
    offsets: Tensor,
    training: bool,
    autocast: bool,
    group: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    batch, queries, edges = offsets.shape
    cells, channels = (batch, queries, edges - 1), 0 if values is None else values.shape[2]
    pooled = native.empty(features, (*cells, channels + LIFTED))
    argmax = native.empty(features, (*cells, channels), torch.int32)
    lifted_argmax = native.empty(features, (*cells, LIFTED), torch.uint8)
    hidden_saved = features.new_empty(HIDDEN + 1, features.shape[3] + 5, dtype=torch.float64)
    output_saved = hidden_saved.new_empty(LIFTED + 1, HIDDEN + 5)
    pooling = dict(values=values, indices=indices, argmax=argmax) if channels else {}
    native.launch(
        "lift_pool", features, ranks.all_reduce(group),
        features=features, offsets=offsets, hidden_linear=hidden_linear,
        hidden_weight=hidden_weight, hidden_bias=hidden_bias, hidden_eps=hidden_eps,
        hidden_saved=hidden_saved, output_linear=output_linear, output_weight=output_weight,
        output_bias=output_bias, output_eps=output_eps, output_saved=output_saved,
        hidden_mean=hidden_mean, hidden_variance=hidden_variance, hidden_batches=hidden_batches,
        hidden_momentum=hidden_momentum, output_mean=output_mean, output_variance=output_variance,
        output_batches=output_batches, output_momentum=output_momentum,
        tensor_cores=allows_tf32(autocast), autocast=autocast, training=training, pooled=pooled,
        lifted_argmax=lifted_argmax, **pooling,
    )  # fmt: skip
    return pooled, argmax, lifted_argmax, hidden_saved, output_saved


@op()
def _lift_pool_backward(
    features: Tensor,
    offsets: Tensor,
    lifted_argmax: Tensor,
    hidden_linear: Tensor,
    hidden_weight: Tensor,
    hidden_bias: Tensor,
    hidden_saved: Tensor,
    output_linear: Tensor,
    output_weight: Tensor,
    output_bias: Tensor,
    output_saved: Tensor,
    grad_pooled: Tensor,
    hidden_eps: float,
    output_eps: float,
    needs_features: bool,
    training: bool,
    autocast: bool,
    group: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    parameters = dict(
        hidden_linear=hidden_linear,
        hidden_weight=hidden_weight,
        hidden_bias=hidden_bias,
        output_linear=output_linear,
        output_weight=output_weight,
        output_bias=output_bias,
    )
    grads = {f"grad_{name}": torch.empty_like(value) for name, value in parameters.items()}
    grad_features = native.empty(features, features.shape if needs_features else (0,))
    native.launch(
        "lift_pool_backward", features, ranks.all_reduce(group),
        features=features, offsets=offsets, hidden_eps=hidden_eps, hidden_saved=hidden_saved,
        output_eps=output_eps, output_saved=output_saved, tensor_cores=allows_tf32(autocast),
        autocast=autocast, training=training, lifted_argmax=lifted_argmax, grad_pooled=grad_pooled,
        grad_features=grad_features if needs_features else None, **parameters, **grads,
    )  # fmt: skip
    return grad_features, *grads.values()  # type: ignore[return-value]
