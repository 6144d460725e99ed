"""Rotation-invariant local features of a scan."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..ops import checks
from ..ops.principal_frame import principal_frame
from ..ops.voxel_downsample import voxel_downsample
from .moments import Invariants, moments
from .shipped import load_shipped

_MIDDLE_CHANNELS, _COARSE_CHANNELS = 8, 16


class Descriptor(nn.Module):
    """Unit features that are alike where two scans show the same place, in any pose.

    The scan is thinned to 1, 2 and 4 voxels. Each level's points learn features from the level
    below, and a query joins the moments of all three, within 3, 6 and 13 voxels of it.
    """

    def __init__(self, channels: int = 32) -> None:
        super().__init__()
        self.settings = dict(channels=checks.count("channels", channels, 1))
        self.middle = Invariants(3, 4, 32, _MIDDLE_CHANNELS - 1)
        self.coarse = Invariants(3 * _MIDDLE_CHANNELS, 16, 64, _COARSE_CHANNELS - 1)
        self.head = Invariants(3 + 2 * (_MIDDLE_CHANNELS + _COARSE_CHANNELS), 32, 192, channels)

    @staticmethod
    def pretrained() -> Descriptor:
        """The package's, trained on generated scenes; on the CPU and in evaluation mode."""
        return load_shipped(Descriptor, "descriptor")

    def forward(
        self, points: Tensor, queries: Tensor | None = None, *, voxel_size: float = 1.0
    ) -> Tensor:
        """One scan `[N, 3]` to `[M, channels]`, at `queries` `[M, 3]` or at every point.

        A `voxel_size` that leaves a scan some thousands of voxels suits it: 5 cm for a room.
        """
        queries = points if queries is None else queries
        with torch.autocast(points.device.type, enabled=False):
            fine, queries = self._prepare(points, queries, voxel_size)
            middle, middle_areas = _coarsen(fine, 2)
            coarse, coarse_areas = _coarsen(fine, 4)
            learned = self.middle(moments(middle, fine, None, 3, 32, 3))
            middle_features = F.pad(learned, (1, 0), value=1) * middle_areas
            learned = self.coarse(moments(coarse, middle, middle_features, 6, 32, 3))
            coarse_features = F.pad(learned, (1, 0), value=1) * coarse_areas

            def describe(queries: Tensor) -> Tensor:
                levels = [
                    moments(queries, fine, None, 3, 32, 3),
                    moments(queries, middle, middle_features, 6, 32, 2),
                    moments(queries, coarse, coarse_features, 13, 40, 2),
                ]
                return F.normalize(self.head(torch.cat(levels, 2)))

            if self.training:
                return describe(queries)
            # Pieces bound the memory, and on a CPU stay in its cache.
            return torch.cat([*map(describe, queries.split(65536 if queries.is_cuda else 1024))])

    def _prepare(self, points: Tensor, queries: Tensor, voxel_size: float) -> tuple[Tensor, Tensor]:
        """The thinned scan and the queries, in voxels.

        The grid is centred on the scan and follows its principal axes, so it rotates with the scan.
        """
        weight = self.head.vectors.weight
        checks.tensor("points", points, ("N", 3), weight)
        checks.tensor("queries", queries, ("M", 3), weight)
        if not 0 < voxel_size < math.inf:
            raise ValueError(f"voxel_size must be positive and finite, not {voxel_size}")
        points, queries = points.detach().double(), queries.detach().double()
        center = points.mean(0)
        if not center.isfinite().all():
            raise ValueError("points must hold at least one point, and no NaN or inf")
        points, queries = points - center, queries - center
        frame = principal_frame(points[None])[0]
        to_voxels = frame.T * (torch.det(frame).sign() / voxel_size)  # never a mirror
        fine = voxel_downsample(points @ to_voxels, 1.0)[0]
        return fine.to(weight.dtype), (queries @ to_voxels).to(weight.dtype)


def _coarsen(points: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Centroids, and how much surface each stands for, so that sums hardly depend on the grid."""
    centroids, voxels, _ = voxel_downsample(points, size)
    return centroids, voxels.bincount()[:, None].to(points.dtype) / size**2
