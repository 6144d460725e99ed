"""A cloud's own centre and axes."""

from typing import Any

import torch
from torch import Tensor

from .. import native, reference
from ..padding import mean_over_points, zero_padding
from . import checks
from .precision import exact_product
from .registry import op, saved_tensors


def centroid(points: Tensor, *, lengths: Tensor | None = None) -> Tensor:
    """The mean of each cloud's real points: `[B, N, 3]` to `[B, 3]`. An empty cloud's is 0."""
    points = checks.cloud("points", points)
    return mean_over_points(points, checks.per_cloud("lengths", lengths, points))


def principal_frame(points: Tensor, *, lengths: Tensor | None = None) -> Tensor:
    """The eigenvectors of each cloud's covariance: `[B, 3, 3]`, an axis a row, the longest first.

    Each axis's sign is arbitrary. Where two variances are equal, their axes are some orthonormal
    pair in their plane, and rotating within it has no gradient. `lengths` is `[B]`, how many points
    of each padded cloud are real.
    """
    points = checks.cloud("points", points)
    lengths = checks.per_cloud("lengths", lengths, points)
    if not native.has_kernels(points):
        return reference.principal_frame(points, lengths=lengths)
    return _principal_frame(points, lengths)[0]


@op()
def _principal_frame_backward(
    points: Tensor, lengths: Tensor | None, frame: Tensor, variances: Tensor, grad_frame: Tensor
) -> Tensor:
    batch, _, _ = points.shape
    axes = batch, 3, 3
    checks.alike(
        points, frame=(frame, axes), grad_frame=(grad_frame, axes), variances=(variances, axes[:2])
    )
    if lengths is not None:
        checks.tensor("lengths", lengths, (batch,), points, kind="int64")
    gaps = variances[:, :, None] - variances[:, None]
    distinct = gaps.abs() > 100 * torch.finfo(gaps.dtype).eps * variances[:, :1, None]
    spins = torch.where(distinct, exact_product(grad_frame, frame.mT) / gaps, 0)
    grad_scatter = exact_product(frame.mT, exact_product(spins + spins.mT, frame))
    offsets = points - mean_over_points(points, lengths)[:, None]
    return exact_product(zero_padding(offsets, lengths), grad_scatter)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, *output)
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad_frame: Tensor, _: None) -> Tensor:
    points, lengths, frame, variances = saved_tensors(ctx)
    return _principal_frame_backward(points, lengths, frame, variances, grad_frame)


@op(_backward, _setup_context)
def _principal_frame(points: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
    batch = points.shape[0]
    frame, variances = points.new_empty(batch, 3, 3), points.new_empty(batch, 3)
    native.launch(
        "principal_frame", points, points=points, lengths=lengths, frame=frame, variances=variances
    )
    return frame, variances
