"""The Chamfer distance."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .knn import knn
from .padding import is_real, real_counts, zero_padding


def chamfer_distance(
    a: Tensor,
    b: Tensor,
    *,
    squared: bool = True,
    direction: str = "both",
    point_reduction: str = "mean",
    batch_reduction: str = "mean",
    return_indices: bool = False,
    a_lengths: Tensor | None = None,
    b_lengths: Tensor | None = None,
) -> Any:
    usable = _is_usable(a, a_lengths) & _is_usable(b, b_lengths)
    sides = [_side(a, b, a_lengths, b_lengths, usable, squared, point_reduction)]
    if direction != "a_to_b":
        sides.append(_side(b, a, b_lengths, a_lengths, usable, squared, point_reduction))
    each_total, distances, indices = zip(*sides, strict=True)
    totals = torch.stack(each_total, 1)
    result = totals.amax(1) if direction == "larger" else totals.sum(1)
    if batch_reduction != "none":
        result = getattr(result, batch_reduction)()
    if point_reduction == "none":
        result = distances if len(sides) == 2 else distances[0]  # type: ignore[assignment]
    if return_indices:
        return result, indices if len(sides) == 2 else indices[0]
    return result


def _side(
    own: Tensor,
    other: Tensor,
    lengths: Tensor | None,
    other_lengths: Tensor | None,
    usable: Tensor,
    squared: bool,
    reduction: str,
) -> tuple[Tensor, Tensor, Tensor]:
    counts = real_counts(own, lengths)
    found = knn(own, other, 1, query_lengths=counts, lengths=other_lengths)
    distances, indices = found[0][..., 0], found[1][..., 0]
    if not squared:
        distances = torch.where(distances == 0, 0, torch.where(distances == 0, 1, distances).sqrt())
    spoiled = ~usable[:, None] & is_real(own, lengths)
    distances = distances.masked_fill(spoiled, math.nan)
    if reduction == "max":
        total = F.pad(distances, (0, 1)).max(1).values
    else:
        total = distances.sum(1) / (1 if reduction == "sum" else counts.clamp(min=1))
    indices = torch.where(spoiled, indices.clamp(max=0), indices)
    return total.masked_fill(~usable, math.nan), distances, indices


def _is_usable(points: Tensor, lengths: Tensor | None) -> Tensor:
    finite = zero_padding(points, lengths).isfinite().flatten(1).all(1)
    return finite & (real_counts(points, lengths) > 0)
