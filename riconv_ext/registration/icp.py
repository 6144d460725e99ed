"""Point-to-plane ICP for several poses, and how well surfaces fit. Lengths are in voxels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ops.index import Index
from ..rotations import from_quaternions
from .poses import move
from .scan import Surface, at_most, nearest


def refine(
    points: Tensor,
    target: Surface,
    poses: Tensor,
    reaches: Sequence[float],
    unthinned: Tensor | None = None,
) -> Tensor:
    """One step for each reach. The planes pass through the target's `unthinned` points, if any."""
    anchors = target.points if unthinned is None else unthinned
    index = target.index if unthinned is None else Index(unthinned)
    damping = 0.1 * torch.eye(6, device=poses.device)
    for reach in reaches:
        moved = move(points, poses)
        found = nearest(moved, index, reach)[1]
        voxels = found if unthinned is None else nearest(moved, target.index, 2)[1]
        normals = target.normals[voxels].double()
        gaps = ((anchors[found] - moved) * normals).sum(2, True)
        weights = (found >= 0)[..., None] / (1 + (4 * gaps / reach).square())
        center = _mean(moved, weights)
        rows = _jacobian(moved - center, normals) * weights
        step = torch.linalg.solve(rows.mT @ rows + damping, rows.mT @ (gaps * weights))
        rotations = from_quaternions(F.pad(step[:, :3, 0] / 2, (1, 0), value=1))
        poses = rotations @ poses
        poses[:, :, 3:] += step[:, 3:] + center.mT - rotations @ center.mT
    return poses


class Fit(NamedTuple):
    """Each is `[P]`."""

    overlap: Tensor  # the fraction of the source that is within a voxel of the target
    conflict: Tensor  # points that hover off the target's surface, for each of those
    stiffness: Tensor  # how many points' worth of contact resists the easiest slide or rotation


def measure_fit(source: Surface, target: Surface, poses: Tensor) -> Fit:
    points, own_normals = at_most(1500, source.points), at_most(1500, source.normals)
    moved = move(points, poses)
    squared, found = nearest(moved, target.index, 3)
    normals, own_normals = target.normals[found].double(), own_normals.double() @ poses[..., :3].mT
    gaps = ((target.points[found] - moved) * normals).sum(2).abs()
    cosines = (own_normals * normals).sum(2, True)
    near = squared < 1
    hovering = (gaps > 0.7) & (gaps.square() > 0.6 * squared)  # not those past the target's edge
    touching = (near & (gaps < 0.35))[..., None] & (cosines.abs() > 0.85)
    contact = _stiffness(moved, normals, own_normals * cosines.sign(), touching)
    return Fit(
        overlap=near.double().mean(1),
        conflict=hovering.sum(1) / near.sum(1).clamp(min=1),
        stiffness=contact * len(source.points) / len(points),
    )


def slides_on_itself(surface: Surface) -> bool:
    """As a plane, a line, a sphere or a pipe does."""
    points, normals = surface.points[None].double(), surface.normals[None].double()
    everywhere = torch.ones_like(points[..., :1])
    return bool(_stiffness(points, normals, normals, everywhere) < 0.002 * len(surface.points))


def _stiffness(points: Tensor, normals: Tensor, others: Tensor, weights: Tensor) -> Tensor:
    """The least eigenvalue of ICP's normal equations. Two scans' normals cancel their noise."""
    offsets = points - _mean(points, weights)
    offsets = offsets * (_mean(offsets.square().sum(2, True), weights) + 1e-9).rsqrt()
    products = (_jacobian(offsets, normals) * weights).mT @ _jacobian(offsets, others)
    return torch.linalg.eigvalsh(products + products.mT)[:, 0] / 2


def _jacobian(offsets: Tensor, normals: Tensor) -> Tensor:
    """How fast a small rotation and a shift move each point along its normal."""
    return torch.cat([torch.linalg.cross(offsets, normals), normals], 2)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    weights = weights.to(values.dtype)
    return weights.mT @ values / weights.sum(1, True).clamp(min=1e-9)
