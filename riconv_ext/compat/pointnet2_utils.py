"""`pointnet2_ops.pointnet2_utils`: clouds `[B, N, 3]`, features `[B, C, N]` and int32 indices."""

import torch
from torch import Tensor, nn

from ..ops import checks
from ..ops.farthest_point_sample import farthest_point_sample
from ..ops.gather import gather
from ..ops.knn import ball_query as _ball_query
from ..ops.knn import knn
from .padded import lengths_for


def furthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    """`[B, npoint]`, from point 0, which also fills the slots past N."""
    _check(xyz=xyz)
    return farthest_point_sample(xyz, npoint, lengths=lengths_for(npoint, xyz)).int().clamp_(min=0)


def gather_operation(features: Tensor, idx: Tensor) -> Tensor:
    """`[B, C, N]` at `[B, M]` to `[B, C, M]`."""
    rows = idx.flatten(1).long()[:, None].expand(-1, features.shape[1], -1)
    return features.gather(2, rows)


def grouping_operation(features: Tensor, idx: Tensor) -> Tensor:
    """`[B, C, N]` at `[B, M, k]` to `[B, C, M, k]`."""
    return gather_operation(features, idx).unflatten(2, idx.shape[1:])


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Unsquared distances, with no gradient, and indices into `known`: both `[B, M, 3]`."""
    _check(unknown=unknown, known=known)
    squared, indices = knn(unknown.detach(), known.detach(), 3, lengths=lengths_for(3, known))
    return squared.sqrt(), indices.int().clamp_(min=0)


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """The weighted sums `[B, C, M]` of `[B, C, N]`. No gradient reaches the weights."""
    rows = gather(features.mT, idx) * weight.detach()[..., None]
    return rows.sum(2).mT.contiguous()


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    """`[B, M, nsample]`. A ball's first point fills its spare slots, and point 0 an empty ball."""
    _check(xyz=xyz, new_xyz=new_xyz)
    lengths = lengths_for(nsample, xyz)
    found = _ball_query(new_xyz.detach(), xyz.detach(), radius, nsample, lengths=lengths)[1].int()
    return torch.where(found < 0, found[..., :1].clamp(min=0), found)


def _check(**clouds: Tensor) -> None:
    """Our ops take any dimension, and would read `[B, 3, N]` as three points."""
    for name, points in clouds.items():
        checks.tensor(name, points, ("B", "N", 3))


class QueryAndGroup(nn.Module):
    """Each ball's offsets and features, `[B, 3 + C, M, nsample]`."""

    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius, self.nsample, self.use_xyz = radius, nsample, use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor, features: Tensor | None = None) -> Tensor:
        if features is None and not self.use_xyz:
            raise ValueError("with use_xyz=False there must be features")
        balls = ball_query(self.radius, self.nsample, xyz, new_xyz)
        parts = [] if features is None else [grouping_operation(features, balls)]
        if self.use_xyz:
            parts.insert(0, grouping_operation(xyz.mT, balls) - new_xyz.mT[..., None])
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


class GroupAll(nn.Module):
    """The whole cloud as one group, `[B, 3 + C, 1, N]`."""

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(
        self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None
    ) -> Tensor:
        if features is None:
            return xyz.mT[:, :, None]
        return (torch.cat([xyz.mT, features], 1) if self.use_xyz else features)[:, :, None]
