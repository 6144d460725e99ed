"""The Chamfer distance."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .gather import gather
from .knn import knn
from .packing import Packing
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
    a_ptr: Tensor | None = None,
    b_ptr: Tensor | None = None,
    weights: Tensor | None = None,
    a_normals: Tensor | None = None,
    b_normals: Tensor | None = None,
    abs_cosine: bool = True,
) -> Any:
    packings = Packing(a, a_lengths, a_ptr), Packing(b, b_lengths, b_ptr)
    clouds = packings[0].pad(a), packings[1].pad(b)
    counts = [real_counts(x, p.lengths) for x, p in zip(clouds, packings, strict=True)]
    usable = _is_usable(clouds[0], counts[0]) & _is_usable(clouds[1], counts[1])
    sides = [(0, 1)] if direction == "a_to_b" else [(0, 1), (1, 0)]
    scale = a.new_ones(len(usable)) if weights is None else weights.to(a.dtype)

    def as_given(values: list[Tensor]) -> Any:
        flat = [packing.unpad(side) for packing, side in zip(packings, values, strict=False)]
        return flat[0] if len(flat) == 1 else tuple(flat)

    def reduce(values: list[Tensor]) -> Any:
        values = [side * scale[:, None] for side in values]
        if point_reduction == "none":
            return as_given(values)
        each = [_total(side, counts[own], point_reduction) for own, side in enumerate(values)]
        totals = torch.stack(each, 1).masked_fill(~usable[:, None], math.nan)
        pairs = totals.amax(1) if direction == "larger" else totals.sum(1)
        if batch_reduction == "mean" and weights is not None:
            return pairs.sum() / (scale.sum() if scale.any() else 1)
        if batch_reduction == "none":
            return packings[0].per_cloud(pairs)
        return getattr(pairs, batch_reduction)()

    found = [_side(clouds[i], clouds[j], counts[i], counts[j], usable, squared) for i, j in sides]
    result = reduce([distances for distances, _ in found])
    if a_normals is not None and b_normals is not None:
        given = packings[0].pad(a_normals), packings[1].pad(b_normals)
        units = [F.normalize(zero_padding(given[i], counts[i]), dim=2, eps=1e-6) for i in (0, 1)]
        errors = []
        for (i, j), (distances, indices) in zip(sides, found, strict=True):
            cosines = (units[i] * gather(units[j], indices)).sum(2)
            error = (1 - (cosines.abs() if abs_cosine else cosines)) * (indices >= 0)
            errors.append(torch.where(distances.isnan(), math.nan, error))
        result = result, reduce(errors)
    if not return_indices:
        return result
    return result, as_given([packings[j].renumber(found[i][1]) for i, j in sides])


def _side(
    own: Tensor, other: Tensor, counts: Tensor, other_counts: Tensor, usable: Tensor, squared: bool
) -> tuple[Tensor, Tensor]:
    found = knn(own, other, 1, query_lengths=counts, lengths=other_counts)
    distances, indices = found[0][..., 0], found[1][..., 0]
    if not squared:
        distances = torch.where(distances == 0, 0, torch.where(distances == 0, 1, distances).sqrt())
    spoiled = ~usable[:, None] & is_real(own, counts)
    return distances.masked_fill(spoiled, math.nan), torch.where(
        spoiled, indices.clamp(max=0), indices
    )


def _total(values: Tensor, counts: Tensor, reduction: str) -> Tensor:
    if reduction == "max":
        return F.pad(values, (0, 1)).max(1).values
    return values.sum(1) / (1 if reduction == "sum" else counts.clamp(min=1))


def _is_usable(points: Tensor, lengths: Tensor | None) -> Tensor:
    finite = zero_padding(points, lengths).isfinite().flatten(1).all(1)
    return finite & (real_counts(points, lengths) > 0)
