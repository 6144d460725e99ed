"""A cloud and its nested samples, for networks of RIConv layers."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..geometries import Geometry
from ..groups import Axis
from ..nn import RIConv
from ..ops import checks
from ..ops.farthest_point_sample import farthest_point_sample
from ..ops.gather import gather
from ..ops.principal_frame import centroid, principal_frame
from ..padding import at_most, is_real, real_counts


class Stage(NamedTuple):
    samples: int | None  # None keeps every point
    k: int
    bins: int
    channels: int


class Level(NamedTuple):
    points: Tensor
    lengths: Tensor | None


class Pyramid:
    """One pass of sampling serves every level, since a prefix of a sample is the smaller sample.

    In training the sample starts at a random point, which is an augmentation. In evaluation it
    starts at the point farthest from the mean, so that the points' order does not matter.
    """

    def __init__(
        self,
        points: Tensor,
        lengths: Tensor | None,
        samples: int,
        geometry: Geometry,
        training: bool,
    ) -> None:
        points = checks.cloud("points", points)
        checks.count("the number of points", points.shape[1], 1)
        lengths = checks.per_cloud("lengths", lengths, points)
        self.cloud = Level(points, lengths)
        self.center = centroid(points, lengths=lengths)
        self.frame = None
        if geometry == "principal" and training:
            self.frame = self._shaken_frame()
        elif geometry == "principal":
            self.frame = principal_frame(points, lengths=lengths)
        if training:
            start = self._random_indices(1)[:, 0]
        else:
            spread = (points - self.center[:, None]).square().sum(2)
            start = torch.where(is_real(points, lengths), spread, -1).argmax(1)
        count = at_most(samples, points.shape[1])
        picks = farthest_point_sample(points, count, start=start, lengths=lengths)
        self.sample = gather(points, picks)

    def level(self, samples: int | None) -> Level:
        if samples is None:
            return self.cloud
        points, lengths = self.sample[:, :samples].contiguous(), self.cloud.lengths
        return Level(points, None if lengths is None else real_counts(points, lengths))

    def apply(self, layer: RIConv, source: Level, features: Tensor | None, target: Level) -> Tensor:
        points, lengths = source
        if lengths is None and points.shape[1] < layer.k:  # pool over the neighbours there are
            lengths = real_counts(points, None)
            target = Level(target.points, real_counts(target.points, target.lengths))
        return layer(
            points,
            features,
            target.points,
            center=self.center,
            frame=self.frame,
            lengths=lengths,
            query_lengths=target.lengths,
        )

    def _random_indices(self, count: int) -> Tensor:
        points, lengths = self.cloud
        draws = torch.randint(2**62, (points.shape[0], count), device=points.device)
        if lengths is None:
            return draws % points.shape[1]
        counts = real_counts(points, lengths)[:, None]
        return torch.where(counts > 0, draws % counts.clamp(min=1), -1)

    def _shaken_frame(self) -> Tensor:
        """The axes of a stretched random half, so that the network learns to bear unstable ones."""
        points = self.cloud.points
        half = gather(points, self._random_indices((points.shape[1] + 1) // 2))
        return principal_frame(half * torch.empty_like(self.center[:, None]).uniform_(0.8, 1.2))


class Encoder(nn.Module):
    """RIConv layers on ever smaller samples of a cloud."""

    def __init__(
        self, stages: Sequence[Stage], axis: Axis, geometry: Geometry, lift: bool = True
    ) -> None:
        super().__init__()
        self.samples = [stage.samples for stage in stages]
        self.largest_sample = max(stage.samples or 0 for stage in stages)
        self.geometry: Geometry = geometry
        widths = [0, *(stage.channels for stage in stages)]
        self.layers = nn.ModuleList(
            RIConv(
                width, stage.channels, stage.k, stage.bins, axis=axis, geometry=geometry, lift=lift
            )
            for width, stage in zip(widths, stages, strict=False)
        )

    def forward(
        self, points: Tensor, lengths: Tensor | None
    ) -> tuple[Pyramid, list[tuple[Level, Tensor]]]:
        """The pyramid, and each layer's level and features."""
        pyramid = Pyramid(points, lengths, self.largest_sample, self.geometry, self.training)
        source, features, outputs = pyramid.cloud, None, []
        for layer, samples in zip(self.layers, self.samples, strict=True):
            assert isinstance(layer, RIConv)
            target = pyramid.level(samples)
            features = pyramid.apply(layer, source, features, target)
            outputs.append((target, features))
            source = target
        return pyramid, outputs
