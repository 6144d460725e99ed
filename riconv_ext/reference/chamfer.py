"""The Chamfer distance."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from .neighbors import knn
from .padding import is_real, real_counts, zero_padding

Direction = Literal["both", "larger", "a_to_b"]
Reduction = Literal["mean", "sum", "max", "none"]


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
    directions = 1 if direction == "a_to_b" else 2
    matches = match(a, b, a_lengths, b_lengths, directions, squared, point_reduction)
    return combine(matches, direction, point_reduction, batch_reduction, return_indices)


def match(
    a: Tensor,
    b: Tensor,
    a_lengths: Tensor | None,
    b_lengths: Tensor | None,
    directions: int,
    squared: bool,
    reduction: Reduction,
) -> tuple[Tensor, ...]:
    """The totals `[B, directions]`, the distances from a and from b, and their indices."""
    usable = _is_usable(a, a_lengths) & _is_usable(b, b_lengths)
    sides = []
    for own, other, lengths, other_lengths in [
        (a, b, a_lengths, b_lengths),
        (b, a, b_lengths, a_lengths),
    ][:directions]:
        found = knn(own, other, 1, query_lengths=real_counts(own, lengths), lengths=other_lengths)
        distances, indices = found[0][..., 0], found[1][..., 0]
        if not squared:
            distances = torch.where(
                distances == 0, 0, torch.where(distances == 0, 1, distances).sqrt()
            )
        spoiled = ~usable[:, None] & is_real(own, lengths)
        distances = distances.masked_fill(spoiled, math.nan)
        if reduction == "max":
            total = F.pad(distances, (0, 1)).max(1).values
        else:
            total = distances.sum(1) / (
                1 if reduction == "sum" else real_counts(own, lengths).clamp(min=1)
            )
        indices = torch.where(spoiled, indices.clamp(max=0), indices)
        sides.append((total.masked_fill(~usable, math.nan), distances, indices))
    totals = torch.stack([side[0] for side in sides], 1)
    return totals, sides[0][1], sides[-1][1], sides[0][2], sides[-1][2]


def _is_usable(points: Tensor, lengths: Tensor | None) -> Tensor:
    finite = zero_padding(points, lengths).isfinite().flatten(1).all(1)
    return finite & (real_counts(points, lengths) > 0)


def combine(
    matches: Sequence[Tensor],
    direction: Direction,
    point_reduction: Reduction,
    batch_reduction: Reduction,
    return_indices: bool,
) -> Any:
    """What `chamfer_distance` returns, from what `match` or the kernel found."""
    totals, from_a, from_b, a_indices, b_indices = matches
    result: Any
    if point_reduction == "none":
        result = from_a if direction == "a_to_b" else (from_a, from_b)
    else:
        result = totals.amax(1) if direction == "larger" else totals.sum(1)
        if batch_reduction != "none":
            result = getattr(result, batch_reduction)()
    indices = a_indices if direction == "a_to_b" else (a_indices, b_indices)
    return (result, indices) if return_indices else result
