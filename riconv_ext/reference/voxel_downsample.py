"""Voxel centroids."""

import itertools
import math

import torch
from torch import Tensor


def voxel_downsample(
    points: Tensor, size: float, *, ptr: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    rows = points.tolist()
    numbers: dict[tuple[int, tuple[int, ...] | None], int] = {}
    voxels, starts = [], [0]
    for first, end in itertools.pairwise([0, len(rows)] if ptr is None else ptr.tolist()):
        for row in rows[first:end]:
            scaled = [x / size for x in row]
            cell = tuple(map(math.floor, scaled)) if all(map(math.isfinite, scaled)) else None
            voxels.append(numbers.setdefault((first, cell), len(numbers)))
        starts.append(len(numbers))
    voxel_of = points.new_tensor(voxels, dtype=torch.int64)
    sums = points.new_zeros(len(numbers), points.shape[1]).index_add(0, voxel_of, points)
    return sums / voxel_of.bincount()[:, None], voxel_of, voxel_of.new_tensor(starts)
