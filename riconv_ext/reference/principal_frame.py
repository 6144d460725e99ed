"""A cloud's centre and axes."""

import torch
from torch import Tensor

from .packing import Packing
from .padding import mean_over_points, zero_padding


def exact_product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for geometry, out of the reach of TF32 and autocast."""
    return (a[..., None] * b[..., None, :, :]).sum(-2)


def centroid(points: Tensor, *, lengths: Tensor | None = None, ptr: Tensor | None = None) -> Tensor:
    packing = Packing(points, lengths, ptr)
    return packing.per_cloud(mean_over_points(packing.pad(points), packing.lengths))


def principal_frame(
    points: Tensor, *, lengths: Tensor | None = None, ptr: Tensor | None = None
) -> Tensor:
    packing = Packing(points, lengths, ptr)
    points, lengths = packing.pad(points), packing.lengths
    offsets = zero_padding(points - centroid(points, lengths=lengths)[:, None], lengths)
    scatter = exact_product(offsets.mT, offsets).cpu()  # not every device has eigh
    return packing.per_cloud(torch.linalg.eigh(scatter).eigenvectors.mT.flip(1).to(points.device))
