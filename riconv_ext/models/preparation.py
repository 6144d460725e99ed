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
from ..padding import is_real, mean_over_points, real_counts, zero_padding


class Prepared(NamedTuple):
    points: Tensor  # [B, at most Model.points, 3], distinct, and in the unit sphere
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
        """At most `self.points` distinct points of each cloud, centred, in the unit sphere.

        Only then do they take the weights' precision, so that survey coordinates lose nothing.
        With `points=None`, clouds stay as they are.
        """
        points = checks.cloud("points", points)
        checks.count("the number of points", points.shape[1], 1)
        lengths = checks.per_cloud("lengths", lengths, points)
        if self.points is None:
            return Prepared(points, lengths, 0.0, 1.0)
        if self.training:
            points, lengths = _random_sample(points, lengths, self.points)
        elif torch.compiler.is_compiling() or points.shape[1] > self.points:  # one graph for any N
            points, lengths = _even_sample(points, lengths, self.points)
        points, lengths = _without_repeats(points, lengths)
        unit, center, radius = _to_unit_sphere(points, lengths)
        dtype = working_dtype(next(self.parameters()).dtype)
        origin = _ripple_origin(unit, lengths)
        return Prepared(cast(_break_ties(unit, origin), dtype), lengths, center, radius, origin)


def farthest_from_origin(points: Tensor) -> Tensor:
    """A start for sampling that depends on neither pose nor order. Padding must be zeros."""
    return points.detach().square().sum(2).argmax(1)


def _to_unit_sphere(points: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    center = mean_over_points(points, lengths)[:, None]
    offsets = zero_padding(points - center, lengths)
    radius = offsets.norm(dim=2, keepdim=True).amax(1, keepdim=True)
    radius = torch.where(radius == 0, 1, radius)
    return offsets / radius, center, radius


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
    count = torch.sym_min(count, points.shape[1])
    picks = farthest_point_sample(unit, count, start=farthest_from_origin(unit), lengths=lengths)
    return gather(points, picks), lengths


def _random_sample(points: Tensor, lengths: Tensor | None, count: int) -> tuple[Tensor, Tensor]:
    """Half of the clouds keep from a quarter of `count` up, at random or evenly spread.

    Trained on one count and one kind of sample, a model fails on the others.
    """
    batch, size, _ = points.shape
    most = torch.sym_min(count, size)
    keys = torch.rand(batch, size, device=points.device)
    if lengths is not None:
        keys = torch.where(is_real(points, lengths), keys, 2)
    shuffled = keys.argsort(1)[:, :most]
    even = farthest_point_sample(points, most, start=shuffled[:, 0], lengths=lengths)
    kind, fraction = torch.rand(2, batch, device=points.device)
    sample = gather(points, torch.where(kind[:, None] < 0.5, shuffled, even))
    wanted = (count * (0.25 + 1.5 * fraction)).ceil().long()
    return sample, torch.minimum(wanted, real_counts(sample, lengths))


def _without_repeats(points: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
    """Moves repeats into the padding. Of equal points, the search finds the first."""
    detached = points.detach()
    distances, nearest = knn(detached, detached, 1, lengths=lengths)
    places = torch.arange(points.shape[1], device=points.device)
    repeats = (distances[..., 0] == 0) & (nearest[..., 0] != places)  # padding finds -1, at 0
    return gather(points, repeats.byte().argsort(dim=1, stable=True)), (~repeats).sum(1)
