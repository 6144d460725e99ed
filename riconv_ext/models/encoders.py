"""The autoencoder's encoders: `[B, N, 3]` to `[B, channels]`."""

import torch
from torch import Tensor, nn

from .. import rotations
from ..geometries import Geometry
from ..nn import Dense
from ..padding import mean_over_points
from .classifier import STAGES
from .pointnet import PointNetEncoder
from .pyramid import Encoder


class RotationSetEncoder(nn.Module):
    """The embeddings paper's: PointNet and g on rotated copies of a shape, then their maximum.

    With no copies it takes the shape as it stands.
    """

    def __init__(self, channels: int, copies: int, up: rotations.Up) -> None:
        super().__init__()
        self.copies = copies
        self.up: rotations.Up = up
        self.pointnet, self.g = PointNetEncoder(channels), Dense(channels, channels)

    def forward(self, points: Tensor, lengths: Tensor | None) -> Tensor:
        batch, size = points.shape[0], max(self.copies, 1)
        places = torch.arange(size, device=points.device)
        if self.training and self.copies:
            degrees = torch.randint(360, (batch, size), device=points.device)
        else:  # an odd division, as half and quarter turns show nothing new of most man-made shapes
            degrees = (places * 360 // (size | 1)).expand(batch, -1)
        matrices = rotations.about(self.up, degrees.to(points.dtype).deg2rad())
        copies = rotations.rotate(points[:, None], matrices).flatten(0, 1)
        lengths = None if lengths is None else lengths[:, None].expand(-1, size).flatten()
        return self.g(self.pointnet(copies, lengths)).unflatten(0, (batch, size)).amax(1)


class RIConvEncoder(nn.Module):
    """The classifier's three layers, their maximum and mean over the last points, then g."""

    def __init__(self, channels: int, geometry: Geometry) -> None:
        super().__init__()
        self.layers = Encoder(STAGES, "center", geometry)
        self.g = Dense(2 * STAGES[-1].channels, channels)

    def forward(self, points: Tensor, lengths: Tensor | None) -> Tensor:
        level, features = self.layers(points, lengths)[1][-1]
        return self.g(torch.cat([features.amax(1), mean_over_points(features, level.lengths)], 1))
