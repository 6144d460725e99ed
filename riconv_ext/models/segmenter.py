"""The RIConv paper's part segmenter."""

import torch
from torch import Tensor, nn

from ..geometries import Geometry
from ..groups import Axis
from ..nn import Dense, RIConv
from ..ops import checks
from ..ops.gather import gather
from .head import Head
from .preparation import Model
from .pyramid import Encoder, Stage

_DOWN = (Stage(512, 64, 4, 128), Stage(128, 32, 2, 256), Stage(32, 16, 1, 512))


class Segmenter(Model):
    """A U-Net of RIConv layers. The shape's category is not an input.

    It labels up to `points` points of each cloud, and the others take the logits of the nearest of
    those. None takes clouds as they come, as the paper does.
    """

    def __init__(
        self,
        num_parts: int,
        *,
        geometry: Geometry = "paper",
        axis: Axis = "center",
        points: int | None = 2048,
    ) -> None:
        checks.count("num_parts", num_parts, 1)
        super().__init__(points, num_parts=num_parts, geometry=geometry, axis=axis)
        self.encoder = Encoder(_DOWN, axis, geometry)
        self.up = nn.ModuleList(
            [
                RIConv(512, 256, 8, 1, axis=axis, geometry=geometry),
                RIConv(256, 128, 16, 2, axis=axis, geometry=geometry),
            ]
        )
        self.join = nn.ModuleList([Dense(512, 256), Dense(256, 128)])
        self.last = RIConv(128, 64, 32, 2, axis=axis, geometry=geometry)
        self.head = Head(64, 128, 64, num_parts)

    def forward(self, points: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Logits `[B, N, parts]` for `[B, N, 3]`, and 0 for padding."""
        prepared = self.prepare(points, lengths)
        logits = self._logits(prepared.points, prepared.lengths)
        if self.points is None or (self.training and points.shape[1] <= self.points):
            return logits  # every point was kept, in its place
        return gather(logits, prepared.nearest(points, lengths))

    def _logits(self, points: Tensor, lengths: Tensor | None) -> Tensor:
        pyramid, skips = self.encoder(points, lengths)
        source, features = skips.pop()
        for layer, join in zip(self.up, self.join, strict=True):
            target, skip = skips.pop()
            features = pyramid.apply(layer, source, features, target)
            source, features = target, join(torch.cat([features, skip], 2), target.lengths)
        features = pyramid.apply(self.last, source, features, pyramid.cloud)
        return self.head(features, pyramid.cloud.lengths)
