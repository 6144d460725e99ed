"""PointNet++ and DGCNN as their users write them, over neighbour ops that can be swapped."""

from itertools import pairwise
from types import SimpleNamespace

import torch
from torch import nn

import riconv_ext as rx
from riconv_ext.compat import pointnet2_utils


def squared_distances(a, b):
    return (a * a).sum(2)[:, :, None] + (b * b).sum(2)[:, None] - 2 * a @ b.mT


def plain_sample(xyz, count):
    rows = torch.arange(len(xyz), device=xyz.device)
    chosen, gaps = [torch.zeros_like(rows)], torch.full_like(xyz[..., 0], torch.inf)
    for _ in range(count - 1):
        gaps = gaps.minimum((xyz - xyz[rows, chosen[-1], None]).square().sum(2))
        chosen.append(gaps.argmax(1))
    return torch.stack(chosen, 1)


def plain_ball_query(radius, k, xyz, centers):
    """With topk, which is faster than the full sort that most copies of PointNet++ use."""
    size = xyz.shape[1]
    inside = squared_distances(centers, xyz) < radius**2
    numbers = torch.arange(size, dtype=torch.int32, device=xyz.device)
    first = torch.where(inside, numbers, size).topk(k, largest=False).values
    return torch.where(first == size, first[..., :1], first)


def plain_knn(x, k):
    return squared_distances(x, x).topk(k, largest=False).indices


OPS = {
    "ours": SimpleNamespace(
        sample=pointnet2_utils.furthest_point_sample,
        ball_query=pointnet2_utils.ball_query,
        knn=lambda x, k: rx.knn(x, x, k)[1],
    ),
    "torch": SimpleNamespace(sample=plain_sample, ball_query=plain_ball_query, knn=plain_knn),
}


def index_rows(values, indices):
    """`[B, N, C]` at `[B, ...]`. Both contenders gather alike, so only the searches differ."""
    clouds = torch.arange(len(values), device=values.device).view(-1, *[1] * (indices.dim() - 1))
    return values[clouds, indices.long()]


def shared_mlp(*sizes):
    blocks = [
        (nn.Conv2d(a, b, 1, bias=False), nn.BatchNorm2d(b), nn.ReLU()) for a, b in pairwise(sizes)
    ]
    return nn.Sequential(*sum(blocks, ()))


def head(channels):
    return nn.Sequential(
        nn.Linear(channels, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 40)
    )


class PointNet2(nn.Module):
    """The single-scale classifier of Qi et al. 2017."""

    levels = (512, 0.2, 32), (128, 0.4, 64)  # samples, radius and neighbours

    def __init__(self):
        super().__init__()
        self.mlps = nn.ModuleList([shared_mlp(3, 64, 64, 128), shared_mlp(131, 128, 128, 256)])
        self.whole, self.head = shared_mlp(259, 256, 512, 1024), head(1024)

    def forward(self, xyz, ops):
        features = xyz[..., :0]
        for (count, radius, k), mlp in zip(self.levels, self.mlps, strict=True):
            centers = index_rows(xyz, ops.sample(xyz, count))
            balls = ops.ball_query(radius, k, xyz, centers)
            offsets = index_rows(xyz, balls) - centers[:, :, None]
            grouped = torch.cat([offsets, index_rows(features, balls)], 3)
            xyz, features = centers, mlp(grouped.permute(0, 3, 1, 2)).amax(3).mT
        return self.head(self.whole(torch.cat([xyz, features], 2).mT[..., None]).amax((2, 3)))


class DGCNN(nn.Module):
    """The classifier of Wang et al. 2019, which searches 3, 64, 64 and 128 dimensions."""

    def __init__(self):
        super().__init__()
        sizes = pairwise([3, 64, 64, 128, 256])
        self.mlps = nn.ModuleList(shared_mlp(2 * a, b) for a, b in sizes)
        self.whole, self.head = shared_mlp(512, 1024), head(2048)

    def forward(self, x, ops):
        outputs = []
        for mlp in self.mlps:
            neighbours = index_rows(x, ops.knn(x.detach(), 20))
            own = x[:, :, None].expand_as(neighbours)
            x = mlp(torch.cat([neighbours - own, own], 3).permute(0, 3, 1, 2)).amax(3).mT
            outputs.append(x)
        features = self.whole(torch.cat(outputs, 2).mT[..., None])[..., 0]
        return self.head(torch.cat([features.amax(2), features.mean(2)], 1))
