"""Farthest point sampling."""

import torch
from torch import Tensor

from .. import native, reference
from . import checks
from .registry import op


def farthest_point_sample(
    points: Tensor, count: int, *, start: int | Tensor = 0, lengths: Tensor | None = None
) -> Tensor:
    """Picks `count` distinct points of each cloud, each the farthest from those before it.

    A prefix of the result is the smaller sample.

    Args:
        points: `[B, N, 3]`.
        start: the first sample, as an int or a `[B]` tensor, which is clamped to each cloud.
        lengths: `[B]`, how many points of each padded cloud are real.

    Returns:
        `[B, count]` int64 indices, and -1 where a cloud has run out.
    """
    points = checks.cloud("points", points)
    lengths = checks.per_cloud("lengths", lengths, points)
    count = checks.count("count", count, 0)
    checks.enough_points("count", count, points, lengths)
    if isinstance(start, Tensor):
        first, starts = 0, checks.per_cloud("start", start, points)
    else:
        if start != 0:  # the default also suits clouds with no points
            checks.count("start", start, 0, points.shape[1] - 1)
        first, starts = int(start), None
    if not native.has_kernels(points):
        return reference.farthest_point_sample(points, count, start=start, lengths=lengths)
    points = points.detach() if points.requires_grad else points
    return _farthest_point_sample(points, lengths, count, first, starts)


@op()
def _farthest_point_sample(
    points: Tensor, lengths: Tensor | None, count: int, start: int, starts: Tensor | None
) -> Tensor:
    indices = points.new_empty(points.shape[0], count, dtype=torch.int64)
    native.launch(
        "farthest_point_sample", points,
        points=points, lengths=lengths, start=start, starts=starts, indices=indices,
    )  # fmt: skip
    return indices
