"""A scan as registration uses it, and the choice of a voxel size."""

import math

import torch
from torch import Tensor

from ..ops.estimate_normals import estimate_normals
from ..ops.index import Index
from ..ops.knn import knn
from ..ops.voxel_downsample import voxel_downsample

_NORMAL_NEIGHBORS = 12


class Surface:
    """Points thinned to voxels of `size`, with their normals."""

    def __init__(self, points: Tensor, size: float) -> None:
        self.points = voxel_downsample(points, size)[0]
        self.index = Index(self.points)
        self.normals = _normals(self.index)


def _normals(index: Index) -> Tensor:
    points = index.points
    if len(points) < _NORMAL_NEIGHBORS:
        return torch.zeros_like(points)  # too few to hold a pose
    return estimate_normals(index, _NORMAL_NEIGHBORS)


def nearest(queries: Tensor, index: Index, radius: float) -> tuple[Tensor, Tensor]:
    """For `[..., 3]`: squared distances and indices `[...]`, or inf and -1 past the radius."""
    squared, indices = knn(queries.flatten(0, -2).float(), index, 1, radius=radius)
    return squared.view(queries.shape[:-1]), indices.view(queries.shape[:-1])


def at_most(count: int, rows: Tensor) -> Tensor:
    """Evenly spaced rows. The step is not whole, or it could keep to one beam of a LiDAR."""
    if len(rows) <= count:
        return rows
    return rows[torch.arange(count, device=rows.device) * len(rows) // count]


def choose_voxel_size(source: Tensor, target: Tensor, voxels: int) -> float:
    """Leaves the scans about that many voxels, as a geometric mean, unless they are too sparse.

    The scans are centred.
    """
    samples = [at_most(6 * voxels, points) for points in (source, target)]
    size = 3 * math.sqrt(_radius(samples[0]) * _radius(samples[1]) / voxels)
    for _ in range(3):
        thinned = [voxel_downsample(points, size)[0] for points in samples]
        count = math.sqrt(len(thinned[0]) * len(thinned[1]))
        size = max(size * math.sqrt(count / voxels), *(0.8 * _spacing(each) for each in thinned))
    return size


def _radius(points: Tensor) -> float:
    """Points at the very centre do not count: a sensor may put all its misses at one place."""
    distances = points.norm(dim=1)
    return float(distances[distances > 0].median().nan_to_num(1))


def _spacing(points: Tensor) -> float:
    """The usual distance to the fourth neighbour, which is one voxel where a surface fills them."""
    return float(knn(at_most(128, points), points, min(5, len(points)))[0][:, -1].median().sqrt())
