"""Thinning a cloud to a point in each cell of a grid."""

from typing import Any

import torch
from torch import Tensor

from .. import native, reference
from . import checks, clouds
from .registry import op, saved_tensors


def voxel_downsample(
    points: Tensor, size: float, *, ptr: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The mean of the points in each cell `floor(points / size)`. It waits for a GPU.

    Voxels come in order of their first points. A cloud's points that are not finite share one.

    Args:
        points: `[N, 3]`, `[N, 2]` or `[N, 1]`.
        ptr: `[B + 1]`, where each packed cloud starts.

    Returns:
        The differentiable centroids, each point's voxel `[N]`, and the centroids' `ptr`.
    """
    checks.tensor("points", points, ("N", "D"))
    if points.shape[1] > 3:
        checks.tensor("points", points, ("N", 3))
    read = clouds.read("points", points, None, ptr, "D")
    size = checks.length("size", size)
    if size in (0, torch.inf):
        raise ValueError(f"size must be above 0 and finite, not {size}")
    if native.has_kernels(points):
        voxels, voxel_ptr = _voxelize(read.points.detach(), read.ptr, size)
        count: Any = voxel_ptr[-1].item()
        centroids, _ = _voxel_centroids(read.points.squeeze(0), voxels, count)
    else:
        centroids, voxels, voxel_ptr = reference.voxel_downsample(read.points[0], size, ptr=ptr)
    if read.dimensions < 3:
        centroids = centroids[:, : read.dimensions].contiguous()
    return centroids, voxels, voxel_ptr


@op()
def _voxelize(points: Tensor, ptr: Tensor | None, size: float) -> tuple[Tensor, Tensor]:
    voxels = native.empty(points, (points.shape[1],), torch.int64)
    voxel_ptr = voxels.new_empty(2 if ptr is None else ptr.shape[0])
    native.launch(
        "voxelize", points, ptr=ptr, points=points, size=size, voxels=voxels, voxel_ptr=voxel_ptr
    )
    return voxels, voxel_ptr


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[1], output[1])


def _backward(ctx: Any, grad_centroids: Tensor, _: None) -> Tensor:
    voxels, counts = saved_tensors(ctx)
    return (grad_centroids / counts[:, None])[voxels]


@op(_backward, _setup_context)
def _voxel_centroids(points: Tensor, voxels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    centroids, counts = native.empty(points, (count, 3)), native.empty(voxels, (count,))
    native.launch(
        "voxel_centroids", points, points=points, voxels=voxels, centroids=centroids, counts=counts
    )
    return centroids, counts
