"""Farthest point sampling."""

import torch
from torch import Tensor

from .. import native, reference
from . import checks, words
from .registry import define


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
    checks.count("count", count, 0)
    checks.enough_points("count", count, points, lengths)
    if isinstance(start, Tensor):
        first, starts = 0, checks.per_cloud("start", start, points)
    else:
        if start != 0:  # the default also suits clouds with no points
            checks.count("start", start, 0, points.shape[1] - 1)
        first, starts = int(start), None
    if not native.has_kernels(points):
        return reference.farthest_point_sample(points, count, start=start, lengths=lengths)
    return _sample(
        points.detach() if points.requires_grad else points, lengths, count, first, starts
    )


def _run(out: Tensor, points: Tensor, lengths: Tensor | None, *rest: Tensor | int | None) -> None:
    cloud = words.cloud(points, lengths)
    native.launch("farthest_point_sample", points, points.shape[0], *cloud, *rest, out)


_sample = define(
    "farthest_point_sample(Tensor points, Tensor? lengths, SymInt count, SymInt start, "
    "Tensor? starts) -> Tensor",
    lambda points, _, count, *rest: points.new_empty(points.shape[0], count, dtype=torch.int64),
    _run,
)
