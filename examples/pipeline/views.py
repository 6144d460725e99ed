"""Training pairs without labels: two views of one place, spoiled as real scans are.

Lengths are in voxels.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import riconv_ext as rx

from .scenes import bend, log_uniform, uniform

_VIEW_AREA, _ANCHORS = 2000, 256
_TEMPERATURE = 0.07
_NEAR = 2  # closer than this, a match is right


class View(NamedTuple):
    points: Tensor
    anchors: Tensor  # row i is the same place in both views


def draw_views(scans: Tensor) -> tuple[View, View]:
    """From two scans `[2, N, 3]` in one frame. Half of the pairs share only a strip."""
    device, scans = scans.device, scans.cpu()
    scans = scans * log_uniform(0.65, 1.5) * uniform(0.85, 1.15, 3)
    shared = rx.knn(scans[:1, ::64], scans[1:, ::4], 1)[0].flatten()
    center = scans[0, ::64][(shared + uniform(0, 9, len(shared))).argmin()]
    normal = F.normalize(torch.randn(3), dim=0)
    reach = uniform(3, 14) if torch.rand(()) < 0.5 else torch.tensor(torch.inf)
    a, b = _spoil(scans[0] - center, normal, reach), _spoil(scans[1] - center, -normal, reach)
    gaps = rx.knn(a[None], b[None], 1)[0].flatten()
    common = a[gaps <= gaps.min().clamp(min=1)]
    anchors = common[torch.randperm(len(common))[:_ANCHORS]]
    jittered = anchors + 0.35 * torch.randn_like(anchors)
    partners = b[rx.knn(jittered[None], b[None], 1)[1].flatten()]
    return View(a.to(device), anchors.to(device)), View(b.to(device), partners.to(device))


def _spoil(scan: Tensor, normal: Tensor, reach: Tensor) -> Tensor:
    """Thins, bends and jitters a scan, cuts a side off it, and makes holes in it."""
    scan = scan[torch.randperm(len(scan))[: int(len(scan) * uniform(0.3, 1.3))]]
    scan = bend(scan, uniform(0, 0.15)) + log_uniform(0.02, 0.3) * torch.randn_like(scan)
    rotation, size = rx.rotations.random(1)[0], float(uniform(0.5, 1))
    points = rx.voxel_downsample(scan @ rotation, size)[0] @ rotation.T
    holes = points[torch.randint(len(points), (6,))]
    kept = (points @ normal < reach) & (torch.cdist(points, holes) > uniform(-3, 5, 6)).all(1)
    points = points[kept] if kept.sum() > 200 else points
    # Each view has its own centre, or their common edge would give the matches away.
    order = (points - 5 * torch.randn(3)).norm(dim=1).argsort()
    return points[order[: int(_VIEW_AREA / size**1.5)]]


def similarities(model: nn.Module, batch: Tensor) -> tuple[Tensor, Tensor]:
    """For scans `[B, 2, N, 3]`: each anchor against each partner, and which of them are near."""
    firsts, seconds = zip(*map(draw_views, batch), strict=True)
    views = [*firsts, *seconds]
    # Side by side and out of each other's reach, the views make one cloud for the batch norms.
    spacing = 2 * max(float(view.points.norm(dim=1).max()) for view in views) + 30
    rotations = rx.rotations.random(len(views), device=batch.device)
    placed = [
        View(*(rx.rotations.rotate(each, rotation) + number * spacing for each in view))
        for number, (view, rotation) in enumerate(zip(views, rotations, strict=True))
    ]
    points, queries = (torch.cat(each) for each in zip(*placed, strict=True))
    anchors, partners = model(points, queries).chunk(2)
    places = queries[: len(anchors)].double()
    return anchors @ partners.T, torch.cdist(places, places) < _NEAR


def contrastive_loss(model: nn.Module, batch: Tensor) -> Tensor:
    """Each anchor should pick its own partner, and each partner its anchor."""
    similarity, near = similarities(model, batch)
    logits = (similarity / _TEMPERATURE).masked_fill(near.fill_diagonal_(False), -torch.inf)
    own = torch.arange(len(logits), device=logits.device)
    return (F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)) / 2


def right_matches(model: nn.Module, batch: Tensor) -> Tensor:
    """The percentage of anchors whose best partner is near."""
    similarity, near = similarities(model, batch)
    return 100 * near.gather(1, similarity.argmax(1, keepdim=True)).float().mean()
