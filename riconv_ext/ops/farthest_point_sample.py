"""Farthest point sampling."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import native, reference
from . import checks, clouds
from .clouds import Clouds
from .registry import op


def farthest_point_sample(
    points: Tensor,
    count: int | Sequence[int] | Tensor,
    *,
    start: int | Tensor = 0,
    lengths: Tensor | None = None,
    ptr: Tensor | None = None,
) -> Tensor:
    """Picks `count` distinct points of each cloud, each the farthest from those before it.

    A prefix of the result is the smaller sample.

    Args:
        points: `[B, N, D]` or `[N, D]`, for any D.
        count: an int, or one for each cloud. Counts that are on a GPU have to be read back.
        start: the first sample, counted within its cloud: an int, or a `[B]` tensor, which is
            clamped to each cloud.
        lengths: `[B]`, how many points of each padded cloud are real.
        ptr: `[B + 1]`, where each packed cloud starts.

    Returns:
        int64 indices, and -1 where a cloud has run out: `[B, the largest count]`, or for `[N, D]`
        one cloud's after another's.
    """
    read = clouds.read("points", points, lengths, ptr, "D")
    clouds.refuse_transposed("points", read)
    points, counts = read.points, None
    if type(count) is not int and (isinstance(count, Sequence) or getattr(count, "ndim", False)):
        counts = _read_counts(count, read)
        count = max([0, *counts])
    count = checks.count("count", count, 0)  # type: ignore[arg-type]
    clouds.require_enough("count", count, read)
    if isinstance(start, Tensor):
        checks.tensor("start", start, (read.batch,), points, kind="integer")
        first, starts = 0, start.long()
    else:
        if start != 0:  # the default also suits clouds with no points
            checks.count("start", start, 0, points.shape[1] - 1)
        first, starts = int(start), None
    if not native.has_kernels(points):
        return reference.farthest_point_sample(
            read.as_given(points), counts or count, start=start, lengths=lengths, ptr=ptr
        )

    points = points.detach() if points.requires_grad else points
    inputs = points, read.lengths, read.ptr, count, first, starts
    if counts is None:
        indices = _farthest_point_sample(*inputs, None, 0)
        return indices.flatten() if read.is_flat else indices
    slots = torch.tensor([0, *itertools.accumulate(counts)]).to(points.device, non_blocking=True)
    if read.is_flat:
        return _farthest_point_sample(*inputs, slots, sum(counts))
    is_spare = torch.arange(count, device=points.device) >= slots.diff()[:, None]
    return _farthest_point_sample(*inputs, None, 0).masked_fill(is_spare, -1)


def _read_counts(given: object, read: Clouds) -> list[int]:
    counts = given if isinstance(given, Sequence) else given.tolist()  # type: ignore[attr-defined]
    if len(counts) != read.batch:
        raise ValueError(f"count has {len(counts)} entries, but there are {read.batch} clouds")
    return [checks.count("each count", count, 0) for count in counts]


@op()
def _farthest_point_sample(
    points: Tensor,
    lengths: Tensor | None,
    ptr: Tensor | None,
    count: int,
    start: int,
    starts: Tensor | None,
    slots: Tensor | None,
    total: int,
) -> Tensor:
    batch = points.shape[0] if ptr is None else ptr.shape[0] - 1
    shape = (batch, count) if slots is None else (total,)
    indices = points.new_empty(size=shape, dtype=torch.int64)
    native.launch(
        "farthest_point_sample", points,
        ptr=ptr, lengths=lengths, points=points, count=count, slots=slots, start=start,
        starts=starts, indices=indices,
    )  # fmt: skip
    return indices
