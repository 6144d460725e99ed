"""The axes that a cloud's faces and edges line up with."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .gather import gather
from .knn import knn
from .packing import Packing
from .principal_frame import exact_product, principal_frame

SWEEPS = 6


def box_frame(
    points: Tensor, *, k: int = 16, lengths: Tensor | None = None, ptr: Tensor | None = None
) -> Tensor:
    packing = Packing(points, lengths, ptr)
    points, lengths = packing.pad(points.detach()), packing.lengths
    neighbors = knn(points, points, min(k + 1, points.shape[1]), lengths=lengths)[1]
    offsets = gather(points, neighbors) - points[:, :, None]
    offsets = torch.where(neighbors[..., None] >= 0, offsets, 0).flatten(1, 2)
    directions = F.normalize(offsets, dim=2, eps=torch.finfo(points.dtype).tiny)
    axes = list(principal_frame(points, lengths=lengths).unbind(1))
    for i, j in [(0, 1), (0, 2), (1, 2)] * SWEEPS:
        u, v = exact_product(directions, torch.stack([axes[i], axes[j]], 2)).unbind(2)
        real, imaginary = u**4 - 6 * u**2 * v**2 + v**4, 4 * u * v * (u**2 - v**2)  # (u + iv)^4
        angle = torch.atan2(imaginary.sum(1), real.sum(1))[:, None] / 4
        cos, sin = angle.cos(), angle.sin()
        axes[i], axes[j] = cos * axes[i] + sin * axes[j], cos * axes[j] - sin * axes[i]
    return packing.per_cloud(torch.stack(axes, 1))
