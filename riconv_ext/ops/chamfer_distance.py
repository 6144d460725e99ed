"""The Chamfer distance."""

from typing import Any, get_args

import torch
from torch import Tensor

from .. import native
from ..reference.chamfer_distance import Direction, Reduction, match, select
from . import checks, words
from .registry import op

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
    run = _chamfer_distance if native.has_kernels(a) else match
    options = bool(squared), direction, point_reduction, batch_reduction
    found = run(a, b, a_lengths, b_lengths, *options)
    return select(found, direction, point_reduction, return_indices)


def _words(
    a: Tensor,
    b: Tensor,
    a_lengths: Tensor | None,
    b_lengths: Tensor | None,
    squared: bool,
    point_reduction: str,
    shares: Tensor,
) -> words.Words:
    """The kernel's struct, up to its results."""
    clouds = *words.cloud(a, a_lengths), *words.cloud(b, b_lengths)
    return a.shape[0], *clouds, shares.shape[1], squared, _REDUCTIONS.index(point_reduction)


@op()
def _chamfer_distance_backward(
    a: Tensor,
    b: Tensor,
    a_lengths: Tensor | None,
    b_lengths: Tensor | None,
    squared: bool,
    point_reduction: str,
    from_a: Tensor,
    from_b: Tensor,
    a_indices: Tensor,
    b_indices: Tensor,
    shares: Tensor,
    worst: Tensor,
    grad_result: Tensor | None,
    grad_from_a: Tensor | None,
    grad_from_b: Tensor | None,
) -> tuple[Tensor, Tensor]:
    grads = native.empty(a, a.shape), native.empty(b, b.shape)
    inputs = _words(a, b, a_lengths, b_lengths, squared, point_reduction, shares)
    results = from_a, a_indices, from_b, b_indices, shares, worst
    per_pair = grad_result is not None and grad_result.dim() == 1
    given = grad_from_a, grad_from_b, grad_result, per_pair
    native.launch("chamfer_distance_backward", a, *inputs, *results, *given, *grads)
    return grads


_OUTPUTS = "result", "from_a", "from_b", "a_indices", "b_indices", "shares", "worst"


@op(*_OUTPUTS, backward=_chamfer_distance_backward)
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
    """`shares` and `worst` are for the backward pass: csrc/kernels.h describes them."""
    batch, directions = a.shape[0], 1 if direction == "a_to_b" else 2
    a_rows, b_rows = (batch, a.shape[1]), (batch, b.shape[1] if directions == 2 else 0)
    from_a, a_indices = native.empty(a, a_rows), native.empty(a, a_rows, torch.int64)
    from_b, b_indices = native.empty(a, b_rows), native.empty(a, b_rows, torch.int64)
    shares, worst = a.new_empty(batch, directions), a_indices.new_empty(batch, directions)
    result = a.new_empty(size=(batch,) if batch_reduction == "none" else ())
    inputs = _words(a, b, a_lengths, b_lengths, squared, point_reduction, shares)
    results = from_a, a_indices, from_b, b_indices, shares, worst
    native.launch("chamfer_distance", a, *inputs, *results)
    how = direction == "larger", _REDUCTIONS.index(batch_reduction)
    native.launch("chamfer_distance_reduce", a, batch, directions, *how, shares, result)
    return result, from_a, from_b, a_indices, b_indices, shares, worst
