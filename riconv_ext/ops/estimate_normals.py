"""Surface normals from each point's neighbours."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import native
from ..padding import zero_padding
from . import checks, search
from .clouds import Clouds
from .gather import gather
from .index import Index
from .knn import find_neighbors
from .principal_frame import principal_frame
from .registry import op


def estimate_normals(
    points: Tensor | Index,
    k: int,
    *,
    radius: float | None = None,
    toward: Tensor | Sequence[float] | None = None,
    lengths: Tensor | None = None,
    ptr: Tensor | None = None,
) -> Tensor:
    """The unit vector along which each point's `k` nearest, itself among them, vary least.

    Where the neighbours span no plane, it is some unit vector across them.

    Args:
        points: `[B, N, 3]` or `[N, 3]`. `radius`, `lengths` and `ptr` are as for `knn`.
        toward: the place that normals face, such as the sensor's: `[3]`, `[B, 3]`, or one for each
            point. Without it their signs are arbitrary.

    Returns:
        Differentiable normals in the points' shape, and 0 for padding.
    """
    searched = search.read_points(points, lengths, ptr, 3)
    k, radius = search.read_reach(checks.count("k", k, 3), radius, searched)
    xyz = searched.points
    if native.has_kernels(xyz) and not (xyz.requires_grad and torch.is_grad_enabled()):
        normals = _estimate_normals(xyz, searched.lengths, searched.ptr, searched.trees, k, radius)
    else:
        normals = _from_frames(searched, k, radius)
    if toward is not None:
        facing = (normals * (_read_places(toward, searched) - xyz)).sum(2, keepdim=True)
        normals = torch.where(facing < 0, -normals, normals)
    return searched.as_given(normals)


def _from_frames(searched: Clouds, k: int, radius: float | None) -> Tensor:
    """The same normals from ops that have gradients."""
    xyz, fixed = searched.points, searched._replace(points=searched.points.detach())
    indices = find_neighbors(fixed, fixed, k, radius)[1]
    counts = (indices >= 0).sum(2).flatten()
    frames = principal_frame(gather(xyz, indices).flatten(0, 1), lengths=counts)
    normals = torch.where(xyz.isfinite().all(2, True), frames[:, 2].view(xyz.shape), torch.nan)
    return zero_padding(normals, searched.lengths)


def _read_places(toward: Tensor | Sequence[float], searched: Clouds) -> Tensor:
    if not isinstance(toward, Tensor):
        toward = searched.points.new_tensor(toward)
    if toward.dim() == 1:
        checks.tensor("toward", toward, (3,), searched.points, kind="real")
        return toward
    if toward.dim() == 3 or (searched.is_flat and toward.shape[0] != searched.batch):
        return searched.read_rows("toward", toward, 3)
    return searched.spread(searched.read_per_cloud("toward", toward, 3))


@op()
def _estimate_normals(
    points: Tensor,
    lengths: Tensor | None,
    ptr: Tensor | None,
    trees: Tensor | None,
    k: int,
    radius: float | None,
) -> Tensor:
    normals = native.empty_like(points)
    native.launch(
        "estimate_normals", points,
        ptr=ptr, lengths=lengths, points=points, query_ptr=ptr, query_lengths=lengths,
        queries=points, k=k, radius=radius, trees=trees, normals=normals,
    )  # fmt: skip
    return normals
