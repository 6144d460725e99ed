"""A cloud's centre and axes."""

import torch
from torch import Tensor

from .padding import mean_over_points, zero_padding


def exact_product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for geometry, out of the reach of TF32 and autocast."""
    return (a[..., None] * b[..., None, :, :]).sum(-2)


def centroid(points: Tensor, *, lengths: Tensor | None = None) -> Tensor:
    return mean_over_points(points, lengths)


def principal_frame(points: Tensor, *, lengths: Tensor | None = None) -> Tensor:
    offsets = zero_padding(points - centroid(points, lengths=lengths)[:, None], lengths)
    scatter = exact_product(offsets.mT, offsets).cpu()  # not every device has eigh
    return torch.linalg.eigh(scatter).eigenvectors.mT.flip(1).to(points.device)
