"""The Chamfer distance."""

from typing import Any, Literal, get_args

import torch
from torch import Tensor

from .. import native, reference
from . import checks
from .registry import op, saved_tensors

Direction = Literal["both", "larger", "a_to_b"]
Reduction = Literal["mean", "sum", "max", "none"]  # in the order of the kernels' enum
_DIRECTIONS, _REDUCTIONS = get_args(Direction), get_args(Reduction)


def chamfer_distance(
    a: Tensor,
    b: Tensor,
    *,
    squared: bool = True,
    direction: Direction = "both",
    point_reduction: Reduction = "mean",
    batch_reduction: Reduction = "mean",
    return_indices: bool = False,
    a_lengths: Tensor | None = None,
    b_lengths: Tensor | None = None,
) -> Any:
    """By default, mean(a to b) + mean(b to a) of squared nearest distances, as a batch mean.

    A pair with an empty cloud, or with a coordinate that is not finite, gives NaN.

    Args:
        a, b: `[B, N, 3]` and `[B, M, 3]`.
        direction: "both" adds the two directions, "larger" takes the larger, "a_to_b" is one.
        point_reduction: over a cloud's points. "none" returns each point's distance (0 for
            padding), `[B, N]` for "a_to_b" and otherwise `([B, N], [B, M])`, and reduces nothing.
        batch_reduction: over the pairs. "none" returns `[B]`.
        return_indices: return `(result, indices)`, with each point's nearest in the other cloud,
            laid out like the distances of `point_reduction="none"`.
        a_lengths, b_lengths: `[B]`, how many points of each padded cloud are real.
    """
    a = checks.cloud("a", a)
    b = checks.cloud("b", b, a)
    a_lengths = checks.per_cloud("a_lengths", a_lengths, a)
    b_lengths = checks.per_cloud("b_lengths", b_lengths, a)
    checks.choice("direction", direction, _DIRECTIONS)
    checks.choice("point_reduction", point_reduction, _REDUCTIONS)
    checks.choice("batch_reduction", batch_reduction, _REDUCTIONS)
    if not native.has_kernels(a):
        return reference.chamfer_distance(
            a, b,
            squared=squared, direction=direction, point_reduction=point_reduction,
            batch_reduction=batch_reduction, return_indices=return_indices, a_lengths=a_lengths,
            b_lengths=b_lengths,
        )  # fmt: skip
    result, from_a, from_b, a_indices, b_indices, *_ = _chamfer_distance(
        a, b, a_lengths, b_lengths, bool(squared), direction, point_reduction, batch_reduction
    )
    one_way = direction == "a_to_b"
    if point_reduction == "none":
        result = from_a if one_way else (from_a, from_b)  # type: ignore[assignment]
    if not return_indices:
        return result
    return result, a_indices if one_way else (a_indices, b_indices)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    a, b, a_lengths, b_lengths, ctx.squared, _, ctx.point_reduction, _ = inputs
    _, from_a, from_b, a_indices, b_indices, derivatives, worst = output
    ctx.save_for_backward(
        a, b, a_lengths, b_lengths, from_a, from_b, a_indices, b_indices, derivatives, worst
    )
    ctx.mark_non_differentiable(derivatives)


def _backward(
    ctx: Any,
    grad_result: Tensor | None,
    grad_from_a: Tensor | None,
    grad_from_b: Tensor | None,
    *_: None,
) -> tuple[Tensor, Tensor]:
    grads = grad_result, grad_from_a, grad_from_b
    return _chamfer_distance_backward(*saved_tensors(ctx), *grads, ctx.squared, ctx.point_reduction)


@op(_backward, _setup_context)
def _chamfer_distance(
    a: Tensor,
    b: Tensor,
    a_lengths: Tensor | None,
    b_lengths: Tensor | None,
    squared: bool,
    direction: str,
    point_reduction: str,
    batch_reduction: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The last two outputs are for the backward pass: csrc/kernels/ describes them."""
    batch, directions = a.shape[0], 1 if direction == "a_to_b" else 2
    a_rows, b_rows = (batch, a.shape[1]), (batch, b.shape[1] if directions == 2 else 0)
    from_a, a_indices = native.empty(a, a_rows), native.empty(a, a_rows, torch.int64)
    from_b, b_indices = native.empty(a, b_rows), native.empty(a, b_rows, torch.int64)
    totals, worst = a.new_empty(batch, directions), a_indices.new_empty(batch, directions)
    result = a.new_empty(size=(batch,) if batch_reduction == "none" else ())
    native.launch(
        "chamfer_distance", a,
        a=a, a_lengths=a_lengths, b=b, b_lengths=b_lengths, squared=squared,
        point_reduction=_REDUCTIONS.index(point_reduction), from_a=from_a, a_indices=a_indices,
        from_b=from_b, b_indices=b_indices, totals=totals, worst=worst,
    )  # fmt: skip
    native.launch(
        "chamfer_distance_reduce", a,
        larger=direction == "larger", batch_reduction=_REDUCTIONS.index(batch_reduction),
        totals=totals, result=result,
    )  # fmt: skip
    return result, from_a, from_b, a_indices, b_indices, totals, worst


@op()
def _chamfer_distance_backward(
    a: Tensor,
    b: Tensor,
    a_lengths: Tensor | None,
    b_lengths: Tensor | None,
    from_a: Tensor,
    from_b: Tensor,
    a_indices: Tensor,
    b_indices: Tensor,
    derivatives: Tensor,
    worst: Tensor,
    grad_result: Tensor | None,
    grad_from_a: Tensor | None,
    grad_from_b: Tensor | None,
    squared: bool,
    point_reduction: str,
) -> tuple[Tensor, Tensor]:
    grad_a, grad_b = native.empty_like(a), native.empty_like(b)
    native.launch(
        "chamfer_distance_backward", a,
        a=a, a_lengths=a_lengths, b=b, b_lengths=b_lengths, squared=squared,
        point_reduction=_REDUCTIONS.index(point_reduction), from_a=from_a, a_indices=a_indices,
        from_b=from_b, b_indices=b_indices, totals=derivatives, worst=worst,
        grad_from_a=grad_from_a, grad_from_b=grad_from_b,
        per_pair=grad_result is not None and grad_result.dim() == 1, grad_result=grad_result,
        grad_a=grad_a, grad_b=grad_b,
    )  # fmt: skip
    return grad_a, grad_b
