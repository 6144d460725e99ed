"""The Chamfer distance."""

from typing import Any, Literal, get_args

import torch
from torch import Tensor

from .. import native
from . import chamfer_terms, checks, clouds
from .clouds import Clouds, is_plain_pair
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
    a_ptr: Tensor | None = None,
    b_ptr: Tensor | None = None,
    weights: Tensor | None = None,
    a_normals: Tensor | None = None,
    b_normals: Tensor | None = None,
    abs_cosine: bool = True,
) -> Any:
    """By default, mean(a to b) + mean(b to a) of squared nearest distances, as a batch mean.

    A pair with an empty cloud, or with a coordinate that is not finite, gives NaN.

    Args:
        a, b: `[B, N, D]` and `[B, M, D]`, or `[N, D]` and `[M, D]`, for any D.
        direction: "both" adds the two directions, "larger" takes the larger, "a_to_b" is one.
        point_reduction: over a cloud's points. "none" returns each point's distance (0 for
            padding), `[B, N]` for "a_to_b" and otherwise `([B, N], [B, M])`, and reduces nothing.
        batch_reduction: over the pairs. "none" returns `[B]`.
        return_indices: return `(result, indices)`, with each point's nearest in the other cloud,
            laid out like the distances of `point_reduction="none"`.
        a_lengths, b_lengths: `[B]`, how many points of each padded cloud are real.
        a_ptr, b_ptr: `[B + 1]`, where each packed cloud starts.
        weights: `[B]`, not negative. They scale each pair, and a batch's mean divides by their sum.
        a_normals, b_normals: a row for each point. With them the result is `(distance, normal
            term)`: one less the cosine of each point's normal with its match's, reduced alike.
        abs_cosine: ignore the normals' signs.
    """
    first, second = _read(a, b, a_lengths, b_lengths, a_ptr, b_ptr)
    checks.choice("direction", direction, _DIRECTIONS)
    checks.choice("point_reduction", point_reduction, _REDUCTIONS)
    checks.choice("batch_reduction", batch_reduction, _REDUCTIONS)
    if weights is not None:
        weights = chamfer_terms.read_weights(weights, first)
    how = chamfer_terms.Reductions(
        first, second, direction, point_reduction, batch_reduction, weights
    )
    count = 1 if direction == "a_to_b" else 2
    if first.dimensions > 3 or not native.has_kernels(first.points):
        distances, indices = chamfer_terms.match(first, second, count, squared)
        result = how.reduce(distances)
    else:
        layout = first.lengths, second.lengths, first.ptr, second.ptr
        options = point_reduction, batch_reduction if weights is None else "none"
        found = _chamfer_distance(
            first.points, second.points, *layout, bool(squared), direction, *options
        )
        distances, indices = found[1 : 1 + count], found[3 : 3 + count]
        result = how.reduce(distances) if point_reduction == "none" else how.finish(found[0])
    if a_normals is not None or b_normals is not None:
        normals = a_normals, b_normals
        errors = chamfer_terms.normal_errors(
            first, second, *normals, distances, indices, abs_cosine
        )
        result = result, how.reduce(errors)
    return (result, how.as_given(indices)) if return_indices else result


def _read(
    a: Tensor,
    b: Tensor,
    a_lengths: Tensor | None,
    b_lengths: Tensor | None,
    a_ptr: Tensor | None,
    b_ptr: Tensor | None,
) -> tuple[Clouds, Clouds]:
    if (
        a_lengths is None
        and b_lengths is None
        and a_ptr is None
        and b_ptr is None
        and is_plain_pair(a, b)
    ):
        return Clouds(a), Clouds(b)
    first = clouds.read("a", a, a_lengths, a_ptr, "D", "a_")
    second = clouds.read("b", b, b_lengths, b_ptr, "D", "b_")
    if second.dimensions > 3 and first.points.shape[1] == second.points.shape[1]:
        clouds.refuse_transposed("a", first)
    clouds.require_alike("b", second, "a", first)
    return first, second


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *given, ctx.squared, _, ctx.point_reduction, _ = inputs
    _, from_a, from_b, a_indices, b_indices, derivatives, worst = output
    ctx.save_for_backward(*given, from_a, from_b, a_indices, b_indices, derivatives, worst)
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
    a_ptr: Tensor | None,
    b_ptr: Tensor | None,
    squared: bool,
    direction: str,
    point_reduction: str,
    batch_reduction: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The last two outputs are for the backward pass: csrc/kernels/ describes them."""
    items, size, _ = a.shape
    batch = items if a_ptr is None else a_ptr.shape[0] - 1
    directions = 1 if direction == "a_to_b" else 2
    a_rows, b_rows = (items, size), (items, b.shape[1] if directions == 2 else 0)
    from_a, a_indices = native.empty(a, a_rows), native.empty(a, a_rows, torch.int64)
    from_b, b_indices = native.empty(a, b_rows), native.empty(a, b_rows, torch.int64)
    totals, worst = a.new_empty(batch, directions), a_indices.new_empty(batch, directions)
    result = a.new_empty(size=(batch,) if batch_reduction == "none" else ())
    native.launch(
        "chamfer_distance", a,
        a_ptr=a_ptr, a_lengths=a_lengths, a=a, b_ptr=b_ptr, b_lengths=b_lengths, b=b,
        squared=squared, point_reduction=_REDUCTIONS.index(point_reduction), from_a=from_a,
        a_indices=a_indices, from_b=from_b, b_indices=b_indices, totals=totals, worst=worst,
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
    a_ptr: Tensor | None,
    b_ptr: Tensor | None,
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
        a_ptr=a_ptr, a_lengths=a_lengths, a=a, b_ptr=b_ptr, b_lengths=b_lengths, b=b,
        squared=squared, point_reduction=_REDUCTIONS.index(point_reduction), from_a=from_a,
        a_indices=a_indices, from_b=from_b, b_indices=b_indices, totals=derivatives, worst=worst,
        grad_from_a=grad_from_a, grad_from_b=grad_from_b,
        per_pair=grad_result is not None and grad_result.dim() == 1, grad_result=grad_result,
        grad_a=grad_a, grad_b=grad_b,
    )  # fmt: skip
    return grad_a, grad_b
