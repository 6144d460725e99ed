"""The Chamfer distance."""

from collections.abc import Sequence
from typing import Any, get_args

import torch
from torch import Tensor

from .. import native, reference
from ..reference.chamfer import Direction, Reduction, combine
from . import checks, words
from .registry import define

_REDUCTIONS = get_args(Reduction)
_NATIVE_REDUCTIONS = {"mean": 0, "sum": 1, "max": 2, "none": 0}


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
    checks.choice("direction", direction, ("both", "larger", "a_to_b"))
    checks.choice("point_reduction", point_reduction, _REDUCTIONS)
    checks.choice("batch_reduction", batch_reduction, _REDUCTIONS)
    directions = 1 if direction == "a_to_b" else 2
    if native.has_kernels(a):
        reduction = _NATIVE_REDUCTIONS[point_reduction]
        matches = _chamfer(a, b, a_lengths, b_lengths, directions, bool(squared), reduction)
    else:
        matches = reference.chamfer.match(
            a, b, a_lengths, b_lengths, directions, squared, point_reduction
        )
    return combine(matches[:5], direction, point_reduction, batch_reduction, return_indices)


def _allocate(a: Tensor, b: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """Totals, distances from a and from b, indices from a and from b, and the worst points."""
    batch, directions = a.shape[0], rest[2]
    from_a, from_b = (batch, a.shape[1]), (batch, b.shape[1] if directions == 2 else 0)
    totals = (batch, directions)
    distances = [a.new_empty(shape) for shape in (totals, from_a, from_b)]
    return *distances, *[
        a.new_empty(shape, dtype=torch.int64) for shape in (from_a, from_b, totals)
    ]


def _words(out: Sequence[Tensor], a: Tensor, b: Tensor, *rest: Any) -> words.Words:
    totals, from_a, from_b, a_indices, b_indices, worst = out
    clouds = (*words.cloud(a, rest[0]), *words.cloud(b, rest[1]))
    return a.shape[0], *clouds, *rest[2:], from_a, a_indices, from_b, b_indices, totals, worst


def _run_backward(out: tuple[Tensor, Tensor], *inputs: Any) -> None:
    grad_totals, *grad_distances = inputs[13:]
    forward = _words(inputs[7:13], *inputs[:7])
    native.launch("chamfer_backward", out[0], *forward, *grad_distances, grad_totals, *out)


_INPUTS = (
    "Tensor a, Tensor b, Tensor? a_lengths, Tensor? b_lengths, int directions, bool squared, "
    "int reduction"
)
_chamfer_backward = define(
    f"chamfer_backward({_INPUTS}, Tensor totals, Tensor from_a, Tensor from_b, Tensor a_indices, "
    "Tensor b_indices, Tensor worst, Tensor? grad_totals, Tensor? grad_from_a, "
    "Tensor? grad_from_b) -> (Tensor, Tensor)",
    lambda a, b, *_: (a.new_empty(a.shape), b.new_empty(b.shape)),
    _run_backward,
)
_chamfer = define(
    f"chamfer({_INPUTS}) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    _allocate,
    lambda out, *inputs: native.launch("chamfer", out[0], *_words(out, *inputs)),
    keep=lambda out, *inputs: (*inputs, *out),
    backward=lambda _, kept, *grads: _chamfer_backward(*kept, *grads),
    differentiable=3,
)
