"""How a model makes any cloud look like those that it was trained on.

Training and use go through the one method, `Model.prepare`. It never waits for a GPU.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..ops import checks
from ..ops.farthest_point_sample import farthest_point_sample
from ..ops.gather import gather
from ..ops.knn import knn
from ..ops.precision import cast, working_dtype
from ..padding import at_most, is_real, mean_over_points, real_counts, zero_padding
from ..torch_internals import is_watched

_HASH_FACTOR = 0x5851F42D4C957F2D


class Prepared(NamedTuple):
    points: Tensor  # [B, at most Model.points, 3], in the unit sphere
    lengths: Tensor | None  # [B]
    center: Tensor | float  # [B, 1, 3], in the input's coordinates
    radius: Tensor | float  # [B, 1, 1]
    origin: Tensor | float = 0.0  # [B, 1, 3], of the ripple that breaks ties

    def nearest(self, points: Tensor, lengths: Tensor | None) -> Tensor:
        """`[B, N]`: which prepared point stands for each input point, and -1 for padding."""
        unit = (points - self.center) / self.radius
        moved = cast(_break_ties(unit, self.origin), self.points.dtype)
        found = knn(moved, self.points, 1, query_lengths=lengths, lengths=self.lengths)
        return found[1][..., 0]


class Model(nn.Module):
    """A network that records how it prepares its input, in the setting `points`."""

    def __init__(self, points: int | None, **settings: Any) -> None:
        super().__init__()
        self.points = None if points is None else checks.count("points", points, 1)
        self.settings = dict(settings, points=self.points)

    def prepare(self, points: Tensor, lengths: Tensor | None = None) -> Prepared:
        """At most `self.points` of each cloud, centred and in the unit sphere.

        Only then do they take the weights' precision, so that survey coordinates lose nothing.
        In evaluation they are distinct and evenly spread, and in training a random subset.
        With `points=None`, clouds stay as they are.
        """
        points = checks.cloud("points", points)
        checks.count("the number of points", points.shape[1], 1)
        lengths = checks.per_cloud("lengths", lengths, points)
        if self.points is None:
            return Prepared(points, lengths, 0.0, 1.0)
        if self.training:
            if points.shape[1] > self.points:
                points = _take(points, _shuffled(points, lengths)[:, : self.points])
        else:
            if torch.compiler.is_compiling() or points.shape[1] > self.points:  # a graph for any N
                points, lengths = _even_sample(points, lengths, self.points)
            indices, lengths = _distinct(points, lengths)
            points = _take(points, indices)
            if _is_free_to_read(lengths) and (lengths == points.shape[1]).all():
                lengths = None  # which spares every layer its masks
        unit, center, radius = _to_unit_sphere(points, lengths)
        dtype = working_dtype(next(self.parameters()).dtype)
        origin = _ripple_origin(unit, lengths)
        return Prepared(cast(_break_ties(unit, origin), dtype), lengths, center, radius, origin)


def thin_at_random(points: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """An augmentation: trained on one count and one kind of sample, a model fails on the others.

    Half of the clouds keep from a quarter of their points up, at random or evenly spread, and all
    lose their repeats. Returns the kept points' indices `[B, N]`, padded with -1, and their counts.
    """
    points = checks.cloud("points", points)
    lengths = checks.per_cloud("lengths", lengths, points)
    shuffled = _shuffled(points, lengths)
    even = farthest_point_sample(points, points.shape[1], start=shuffled[:, 0], lengths=lengths)
    kind, fraction = torch.rand(2, points.shape[0], device=points.device)
    order = torch.where(kind[:, None] < 0.5, shuffled, even)
    wanted = real_counts(points, lengths) * (0.25 + 1.5 * fraction).clamp(max=1)
    distinct, counts = _distinct(gather(points, order), wanted.ceil().long())
    return torch.where(is_real(points, counts), order.gather(1, distinct), -1), counts


def farthest_from_origin(points: Tensor) -> Tensor:
    """A start for sampling that depends on neither pose nor order. Padding must be zeros."""
    return points.detach().square().sum(2).argmax(1)


def _to_unit_sphere(points: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    scale = _power_of_two_scale(points, lengths)  # so that no sum or square overflows or vanishes
    points = points / scale
    center = mean_over_points(points, lengths)[:, None]
    offsets = zero_padding(points - center, lengths)
    radius = offsets.norm(dim=2, keepdim=True).amax(1, keepdim=True)
    is_point = radius == 0
    unit = offsets / torch.where(is_point, 1, radius)
    return unit, center * scale, torch.where(is_point, 1, radius * scale)


def _power_of_two_scale(points: Tensor, lengths: Tensor | None) -> Tensor:
    """`[B, 1, 1]`, near each cloud's largest coordinate. Dividing by it rounds nothing."""
    largest = zero_padding(points.detach(), lengths).abs().amax((1, 2), keepdim=True)
    limits = torch.finfo(largest.dtype)
    return largest.clamp(limits.tiny, limits.max / 2).log2().floor().exp2()


def _ripple_origin(unit: Tensor, lengths: Tensor | None) -> Tensor:
    """A weighted mean. The plain one often lies on one of a lattice's planes of symmetry."""
    return mean_over_points(unit * unit.norm(dim=2, keepdim=True), lengths)[:, None]


def _break_ties(unit: Tensor, origin: Tensor | float) -> Tensor:
    """On a lattice, rounding would pick among equidistant points. This ripple rotates with it."""
    return unit * (1 + 0.003 * torch.sin(37 * (unit - origin).norm(dim=2, keepdim=True)))


def _even_sample(
    points: Tensor, lengths: Tensor | None, count: int
) -> tuple[Tensor, Tensor | None]:
    unit = _to_unit_sphere(points.detach(), lengths)[0]
    unit = _break_ties(unit, _ripple_origin(unit, lengths))
    count = at_most(count, points.shape[1])
    picks = farthest_point_sample(unit, count, start=farthest_from_origin(unit), lengths=lengths)
    return gather(points, picks), lengths


def _shuffled(points: Tensor, lengths: Tensor | None) -> Tensor:
    """`[B, N]`: each cloud's indices in a random order, with the padding last."""
    keys = torch.rand(points.shape[:2], device=points.device)
    return (keys if lengths is None else torch.where(is_real(points, lengths), keys, 2)).argsort(1)


def _distinct(points: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
    """The index of one copy of each point, in the order of a hash of its bits, and how many."""
    values = (points.detach() + 0.0).contiguous()  # the sum makes -0 into 0
    words = torch.view_copy(values, torch.int32).long()  # torch.jit cannot trace a view's dtype
    keys, *rest = words.unbind(2)
    for word in rest:
        keys = word.add(keys, alpha=_HASH_FACTOR)
    if lengths is not None:  # padding becomes copies of the first point
        keys = torch.where(is_real(points, lengths), keys, keys[:, :1])
    keys, order = keys.sort(dim=1, stable=True)
    ranks = (keys.diff(dim=1, prepend=keys[:, :1]) != 0).cumsum(1)
    indices = torch.zeros_like(order).scatter_reduce(1, ranks, order, "amin", include_self=False)
    counts = ranks[:, -1] + 1
    return indices, counts if lengths is None else torch.where(lengths > 0, counts, 0)


def _take(points: Tensor, indices: Tensor) -> Tensor:
    return points.gather(1, indices[..., None].expand(-1, -1, 3))


def _is_free_to_read(values: Tensor) -> bool:
    return values.is_cpu and not torch.compiler.is_compiling() and not is_watched()
