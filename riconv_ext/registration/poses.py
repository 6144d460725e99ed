"""Rigid poses, `[P, 3, 4]`, from matches of which most may be wrong. Lengths are in voxels.

Poses are float64, so TF32 and autocast never reach them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ops.farthest_point_sample import farthest_point_sample
from ..ops.knn import knn

_SEEDS, _NEIGHBORS, _POSES = 128, 32, 16
_TOLERANCE = 1.5  # two matches agree if their distance is the same in both scans, to within this
_REACHES = 4, 3, 2.5  # how far off a match may be and still count, in each round of fitting


def move(points: Tensor, poses: Tensor) -> Tensor:
    return points.double() @ poses[..., :3].mT + poses[..., None, :, 3]


def propose(a: Tensor, b: Tensor) -> Tensor:
    """A few distinct poses that each take many of `a` `[M, 3]` onto their matches `b`."""
    # A weighted fit is linear in these terms, and so is a squared residual.
    a_ones, b_ones = (F.pad(points.double(), (0, 1), value=1) for points in (a, b))
    outer = (b_ones[:, :, None] * a_ones[:, None]).flatten(1)
    terms = torch.cat([outer, torch.cat([a, b], 1).double().square().sum(1, True)], 1)

    def weigh(poses: Tensor, reach: float) -> Tensor:
        """1 - (residual / reach)² for each pose and match, and 0 past the reach."""
        rotations, shifts = poses.split(3, 2)
        last_row = torch.cat([2 * shifts.mT @ rotations, shifts.mT @ shifts - reach**2], 2)
        factors = F.pad(torch.cat([-2 * poses, last_row], 1).flatten(1), (0, 1), value=1)
        return (factors / -(reach**2) @ terms.T).relu_()

    members, weights = _local_groups(a, b)
    poses = _fit(weights.double()[:, None] @ outer[members])
    for reach in _REACHES:
        poses = _fit(weigh(poses, reach) @ outer)

    weights = weigh(poses, _REACHES[-1])
    support, order = weights.sum(1).sort(descending=True, stable=True)
    unit = F.normalize(weights[order].float())
    repeated = ((unit @ unit.T).tril(-1) > 0.7).any(1)
    return poses[order[~repeated & (support >= support[0] / 5)][:_POSES]]


def _local_groups(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Right matches lie together and agree. Returns groups `[S, k]` of neighbours, with weights."""
    squared, members = knn(a, a, min(_NEIGHBORS, len(a)))
    distances = squared.sqrt()
    agree = (distances - (b[members] - b[:, None]).norm(dim=2)).abs() < _TOLERANCE
    ranked = (agree * distances).sum(1).argsort(descending=True, stable=True)[: 6 * _SEEDS]
    seeds = ranked[farthest_point_sample(a[ranked][None], min(_SEEDS, len(ranked)))[0]]
    members, agree = members[seeds], agree[seeds]
    groups = a[members].double(), b[members].double()
    in_a, in_b = (torch.cdist(group, group) for group in groups)
    graph = (((in_a - in_b).abs() < _TOLERANCE) & agree[:, None] & agree[:, :, None]).float()
    walks = (graph @ (graph @ graph.sum(2, True)))[..., 0]  # most stay within the largest clique
    return members, (walks / walks.amax(1, True).clamp(min=1)) ** 3


def _fit(sums: Tensor) -> Tensor:
    """Kabsch's least squares, from weighted sums of the outer products of [b, 1] and [a, 1]."""
    sums = sums.view(-1, 4, 4)
    means = sums / sums[:, 3:, 3:].clamp(min=1e-9)
    b_mean, a_mean = means[:, :3, 3:], means[:, 3:, :3]
    u, _, vh = torch.linalg.svd(means[:, :3, :3] - b_mean * a_mean)
    u[:, :, 2] *= torch.det(u @ vh)[:, None]
    rotations = u @ vh
    return torch.cat([rotations, b_mean - rotations @ a_mean.mT], 2)
