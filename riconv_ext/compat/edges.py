"""Searches of packed batches whose results are lists of edges, as pyg-lib's ops of these names."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ops.farthest_point_sample import farthest_point_sample
from ..ops.knn import ball_query
from ..ops.knn import knn as _knn


def fps(src: Tensor, ptr: Tensor, ratio: float | Tensor = 0.5, random_start: bool = True) -> Tensor:
    ratios = torch.as_tensor(ratio)
    if not ((ratios > 0) & (ratios <= 1)).all():
        raise ValueError(f"ratio must be above 0 and at most 1, not {ratio}")
    sizes = ptr.diff()
    counts = (sizes.float() * ratio).ceil().long().minimum(sizes)  # in float32, as theirs rounds
    start = (torch.rand(len(sizes), device=src.device) * sizes).long() if random_start else 0
    return farthest_point_sample(_rows(src), counts, start=start, ptr=ptr)


def knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    k: int = 1,
    cosine: bool = False,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    ptr_x, ptr_y = _pair(x, y, ptr_x, ptr_y)
    x, y = _rows(x), _rows(y)
    if cosine:  # between unit vectors, distance orders as the angle does
        x, y = F.normalize(x), F.normalize(y)
    found = _knn(y, x, k + ignore_same_index, query_ptr=ptr_y, ptr=ptr_x)[1]
    return _edges(found, ignore_same_index)


def radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    r: float = 1.0,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    ptr_x, ptr_y = _pair(x, y, ptr_x, ptr_y)
    x, y = _rows(x), _rows(y)
    # A huge limit is the usual way to ask for every neighbour, so slots grow only as balls fill.
    k = min(max_num_neighbors, 128)
    while True:
        found = ball_query(y, x, r, k + ignore_same_index, query_ptr=ptr_y, ptr=ptr_x)[1]
        if k == max_num_neighbors or not (found[:, -1] >= 0).any():
            return _edges(found, ignore_same_index)
        k = min(max_num_neighbors, 4 * k)


def nearest(
    x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None
) -> Tensor:
    ptr_x, ptr_y = _pair(x, y, ptr_x, ptr_y)
    found = _knn(_rows(x), _rows(y), 1, query_ptr=ptr_x, ptr=ptr_y)[1][:, 0]
    if (found < 0).any():
        raise ValueError("a cloud has points in x and none in y, so they have no nearest")
    return found


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """Each point's cell, numbered along the first axis first."""
    pos = _rows(pos)
    start = pos.amin(0) if start is None else start
    end = pos.amax(0) if end is None else end
    cells = ((end - start) / size).long() + 1
    strides = cells.cumprod(0) // cells
    return (((pos - start) / size).long() * strides).sum(1)


def _rows(values: Tensor) -> Tensor:
    return values.detach()[..., None].flatten(1)


def _pair(
    x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None
) -> tuple[Tensor, Tensor]:
    """No ptr is one cloud, and the shorter batch ends in empty clouds."""
    ptr_x = torch.tensor([0, len(x)], device=x.device) if ptr_x is None else ptr_x
    ptr_y = torch.tensor([0, len(y)], device=y.device) if ptr_y is None else ptr_y
    size = max(len(ptr_x), len(ptr_y))
    ptr_x = F.pad(ptr_x, (0, size - len(ptr_x)), value=len(x))
    return ptr_x, F.pad(ptr_y, (0, size - len(ptr_y)), value=len(y))


def _edges(found: Tensor, ignore_same_index: bool) -> Tensor:
    """`[2, E]`: queries above their neighbours. To ignore the same index takes one more column."""
    queries = torch.arange(len(found), device=found.device)[:, None]
    kept = found >= 0
    if ignore_same_index:
        other = found != queries
        kept &= other
        kept[:, -1] &= ~other.all(1)
    slots = kept.flatten().nonzero()[:, 0]
    return torch.stack([slots // found.shape[1], found.flatten().index_select(0, slots)])
