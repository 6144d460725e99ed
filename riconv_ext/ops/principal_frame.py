"""A cloud's own centre and axes."""

from typing import Any

import torch
from torch import Tensor

from .. import native, reference
from ..padding import mean_over_points, zero_padding
from . import checks, clouds
from .clouds import Clouds
from .precision import exact_product
from .registry import op, saved_tensors


def centroid(points: Tensor, *, lengths: Tensor | None = None, ptr: Tensor | None = None) -> Tensor:
    """The mean of each cloud's real points: `[B, 3]`. An empty cloud's is 0."""
    read = clouds.read("points", points, lengths, ptr)
    return read.per_cloud(centers_of(read))


def principal_frame(
    points: Tensor, *, lengths: Tensor | None = None, ptr: Tensor | None = None
) -> Tensor:
    """The eigenvectors of each cloud's covariance: `[B, 3, 3]`, an axis a row, the longest first.

    Each axis's sign is arbitrary. Where two variances are equal, their axes are some orthonormal
    pair in their plane, and rotating within it has no gradient. `lengths` and `ptr` are as for
    `knn`.
    """
    read = clouds.read("points", points, lengths, ptr)
    return read.per_cloud(frames_of(read))


def centers_of(read: Clouds) -> Tensor:
    if read.ptr is None:
        return mean_over_points(read.points, read.lengths)
    if not native.has_kernels(read.points):
        return reference.centroid(read.points[0], ptr=read.ptr)
    return _principal_frame(read.points, None, read.ptr)[1]


def frames_of(read: Clouds) -> Tensor:
    if native.has_kernels(read.points):
        return _principal_frame(read.points, read.lengths, read.ptr)[0]
    points = read.points if read.ptr is None else read.points[0]
    return reference.principal_frame(points, lengths=read.lengths, ptr=read.ptr)


@op()
def _principal_frame_backward(
    points: Tensor,
    lengths: Tensor | None,
    ptr: Tensor | None,
    frame: Tensor,
    center: Tensor,
    variances: Tensor,
    grad_frame: Tensor | None,
    grad_center: Tensor | None,
) -> Tensor:
    """Only a packed batch takes its centres from this op."""
    items, _, _ = points.shape
    if lengths is not None:
        checks.tensor("lengths", lengths, (items,), points, kind="int64")
    if ptr is not None:
        checks.tensor("ptr", ptr, ("B + 1",), points, kind="int64")
    batch = items if ptr is None else ptr.shape[0] - 1
    axes, vectors = (batch, 3, 3), (batch, 3)
    checks.alike(
        points, frame=(frame, axes), center=(center, vectors), variances=(variances, vectors)
    )
    spread, grad = Clouds(points, lengths, ptr).spread, torch.zeros_like(points)
    if grad_frame is not None:
        checks.alike(points, grad_frame=(grad_frame, axes))
        gaps = variances[:, :, None] - variances[:, None]
        distinct = gaps.abs() > 100 * torch.finfo(gaps.dtype).eps * variances[:, :1, None]
        spins = torch.where(distinct, exact_product(grad_frame, frame.mT) / gaps, 0)
        grad_scatter = exact_product(frame.mT, exact_product(spins + spins.mT, frame))
        offsets = zero_padding(points - spread(center), lengths)
        grad = (offsets[..., None] * spread(grad_scatter)).sum(2)
    if grad_center is not None and ptr is not None:
        checks.alike(points, grad_center=(grad_center, vectors))
        grad += spread(grad_center / ptr.diff()[:, None])
    return grad


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs, *output)
    ctx.mark_non_differentiable(*output[1 if inputs[2] is None else 2 :])


def _backward(ctx: Any, grad_frame: Tensor | None, grad_center: Tensor | None, _: None) -> Tensor:
    return _principal_frame_backward(*saved_tensors(ctx), grad_frame, grad_center)  # type: ignore[call-arg]


@op(_backward, _setup_context)
def _principal_frame(
    points: Tensor, lengths: Tensor | None, ptr: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    batch = points.shape[0] if ptr is None else ptr.shape[0] - 1
    frame = points.new_empty(batch, 3, 3)
    center, variances = points.new_empty(batch, 3), points.new_empty(batch, 3)
    native.launch(
        "principal_frame", points,
        ptr=ptr, lengths=lengths, points=points, center=center, frame=frame, variances=variances,
    )  # fmt: skip
    return frame, center, variances
