"""The parts of the Chamfer distance that are made of other ops: its normal term, its weights, and
the distance itself above three dimensions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..padding import is_real, real_counts, zero_padding
from ..torch_internals import has_own_memory
from . import checks
from .clouds import Clouds, owners
from .gather import gather
from .knn import find_neighbors
from .precision import cast, widen

Sides = Sequence[Tensor]  # [B, N] for the points of a, and unless there is one direction, of b


class Reductions(NamedTuple):
    a: Clouds
    b: Clouds
    direction: str
    over_points: str
    over_pairs: str
    weights: Tensor | None

    def reduce(self, sides: Sides) -> Any:
        pairs = list(zip(sides, (self.a, self.b), strict=False))
        if self.over_points == "none":
            if self.weights is not None:
                sides = [values * own.spread(self.weights) for values, own in pairs]
            return self.as_given(sides)
        totals = torch.stack([_over_points(values, own, self.over_points) for values, own in pairs])
        return self._over_pairs(totals.amax(0) if self.direction == "larger" else totals.sum(0))

    def finish(self, result: Tensor) -> Tensor:
        """The kernel reduces the pairs too, unless there are weights."""
        is_done = self.weights is None and self.over_pairs != "none"
        return result if is_done else self._over_pairs(result)

    def as_given(self, sides: Sides) -> Any:
        given = tuple(map(self.a.as_given, sides))
        return given if len(given) == 2 else given[0]

    def _over_pairs(self, totals: Tensor) -> Tensor:
        totals = totals if self.weights is None else totals * self.weights
        if self.over_pairs == "none":
            return self.a.per_cloud(totals)
        if self.over_pairs == "mean" and self.weights is not None:
            weight = self.weights.sum()
            return totals.sum() / torch.where(weight == 0, 1, weight)
        return getattr(totals, self.over_pairs)()


def read_weights(weights: Tensor, a: Clouds) -> Tensor:
    checks.tensor("weights", weights, (a.batch,), a.points, kind="real")
    is_readable = weights.is_cpu and not torch.compiler.is_compiling() and has_own_memory(weights)
    if is_readable and (weights < 0).any():
        raise ValueError(f"weights must not be negative, but one is {weights.min().item()}")
    return cast(weights, a.points.dtype)


def match(a: Clouds, b: Clouds, count: int, squared: bool) -> tuple[Sides, Sides]:
    """`count` sides' distances and indices, as the kernel gives them in three dimensions."""
    usable, all_distances, all_indices = _is_usable(a) & _is_usable(b), [], []
    for own, other in [(a, b), (b, a)][:count]:
        distances, indices = (found.squeeze(2) for found in find_neighbors(own, other, 1, None))
        if not squared:
            distances = torch.where(
                distances == 0, 0, distances.masked_fill(distances == 0, 1).sqrt()
            )
        spoiled = ~own.spread(usable) & is_real(own.points, own.lengths)
        first = 0 if other.ptr is None else own.spread(other.ptr[:-1])
        all_distances.append(distances * torch.where(spoiled, torch.nan, 1))
        all_indices.append(torch.where(spoiled & (indices >= 0), first, indices))
    return all_distances, all_indices


def normal_errors(
    a: Clouds,
    b: Clouds,
    a_normals: Any,
    b_normals: Any,
    distances: Sides,
    indices: Sides,
    abs_cosine: bool,
) -> Sides:
    """One less the cosine of each point's normal with its match's."""
    normals = [
        zero_padding(widen(own.read_rows(name, rows, own.dimensions)), own.lengths)
        for name, rows, own in [("a_normals", a_normals, a), ("b_normals", b_normals, b)]
    ]
    sides = []
    for side, matches in enumerate(indices):
        cosines = F.cosine_similarity(normals[side], gather(normals[1 - side], matches), 2, 1e-6)
        errors = torch.where(matches >= 0, 1 - (cosines.abs() if abs_cosine else cosines), 0)
        sides.append(errors.masked_fill(distances[side].isnan(), torch.nan))
    return sides


def _is_usable(clouds: Clouds) -> Tensor:
    """`[B]`: whether each cloud has points, all of them finite."""
    faults = ~zero_padding(clouds.points, clouds.lengths).isfinite().all(2)
    return _over_points(faults.to(clouds.points.dtype), clouds, "sum") == 0


def _over_points(values: Tensor, clouds: Clouds, reduction: str) -> Tensor:
    """`values` is `[B, N]`, not negative, and 0 for padding. An empty cloud gives NaN."""
    if clouds.ptr is None:
        counts = real_counts(values, clouds.lengths)
        totals = F.pad(values, (0, 1)).max(1).values if reduction == "max" else values.sum(1)
    else:
        counts, cloud_of = clouds.ptr.diff(), owners(clouds.ptr, values.shape[1])
        how = "amax" if reduction == "max" else "sum"
        totals = values.new_zeros(clouds.batch).scatter_reduce(0, cloud_of, values[0], how)
    totals = totals / counts.clamp(min=1) if reduction == "mean" else totals
    return totals.masked_fill(counts == 0, torch.nan)
