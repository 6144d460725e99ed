"""A cloud's own centre and axes."""

from typing import Any

import torch
from torch import Tensor

from .. import native, reference
from . import checks
from .registry import define


def centroid(points: Tensor, *, lengths: Tensor | None = None) -> Tensor:
    """The mean of each cloud's real points: `[B, N, 3]` to `[B, 3]`. An empty cloud's is 0."""
    points = checks.cloud("points", points)
    return reference.centroid(points, lengths=checks.per_cloud("lengths", lengths, points))


def principal_frame(points: Tensor, *, lengths: Tensor | None = None) -> Tensor:
    """The eigenvectors of each cloud's covariance: `[B, 3, 3]`, an axis a row, the longest first.

    Each axis's sign is arbitrary. Where two variances are equal, their axes are some orthonormal
    pair in their plane, and turning within it has no gradient.
    """
    points = checks.cloud("points", points)
    lengths = checks.per_cloud("lengths", lengths, points)
    if not native.has_kernels(points):
        return reference.principal_frame(points, lengths=lengths)
    return _eigensystem(reference.pose.scatter_matrix(points, lengths))[0]


def _backward(_: Any, kept: list[Tensor], grad: Tensor) -> tuple[Tensor]:
    frame, variances = kept
    gaps = variances[:, :, None] - variances[:, None]
    distinct = gaps.abs() > 100 * torch.finfo(gaps.dtype).eps * variances[:, :1, None]
    product = reference.pose.exact_product
    turns = torch.where(distinct, product(grad, frame.mT) / gaps, 0)
    return (_first_order_only(product(frame.mT, product(turns, frame)), frame),)


# The formula above holds the variances constant, so its own derivative would be wrong.
_first_order_only = define(
    "principal_frame_backward(Tensor grad, Tensor frame) -> Tensor",
    lambda grad, _: grad.new_empty(grad.shape),
    lambda out, grad, _: out.copy_(grad),
)
_eigensystem = define(
    "principal_frame(Tensor covariance) -> (Tensor, Tensor)",
    lambda matrix: (matrix.new_empty(matrix.shape), matrix.new_empty(matrix.shape[:2])),
    lambda out, matrix: native.launch("principal_frame", matrix, matrix.shape[0], matrix, *out),
    keep=lambda out, _: out,
    backward=_backward,
)
