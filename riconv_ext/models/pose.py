"""Finding the rotation that takes a decoded shape to the pose of its input."""

import torch
from torch import Tensor, nn

from .. import rotations
from ..nn import Dense
from ..ops.chamfer_distance import chamfer_distance
from ..ops.precision import widen
from .pointnet import PointNetEncoder


class QuaternionNetwork(nn.Module):
    """The embeddings paper's rotation detector: `[B, N, 3]` to quaternions `[B, 4]`."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pointnet, self.hidden = PointNetEncoder(channels), Dense(channels, channels // 2)
        self.output = nn.Linear(channels // 2, 4)
        with torch.no_grad():
            self.output.bias[0] += 1  # start near no rotation, so that decoded shapes stay upright

    def forward(self, points: Tensor, lengths: Tensor | None) -> Tensor:
        return widen(self.output(self.hidden(self.pointnet(points, lengths))))


def search_angle(
    decoded: Tensor, points: Tensor, lengths: Tensor | None, up: rotations.Up, *, thorough: bool
) -> Tensor:
    """The rotation of `decoded` about `up` that is nearest to `points`, as radians `[B]`.

    It tries 12 angles and then 5 finer ones, on a third of the points. A thorough search uses every
    point and narrows twice more, to a quarter of a degree.
    """
    decoded, points = decoded.detach(), points.detach()
    if not thorough:
        decoded, points = decoded[:, ::3], points[:, ::3]
        lengths = None if lengths is None else (lengths + 2) // 3
    best, span = points.new_zeros(points.shape[0], 1), 2 * torch.pi
    for count in (12, 5, 5, 5) if thorough else (12, 5):
        span /= count
        angles = best + span * (torch.arange(count, device=points.device) - count // 2)
        distances = chamfer_distance(
            rotations.rotate(decoded[:, None], rotations.about(up, angles)).flatten(0, 1),
            points.repeat_interleave(count, 0),
            b_lengths=None if lengths is None else lengths.repeat_interleave(count, 0),
            batch_reduction="none",
        )
        best = angles.gather(1, distances.view(-1, count).argmin(1, keepdim=True))
    return best[:, 0]
