"""`torch_cluster`'s geometric ops: flat points `[N, D]`, a sorted `batch`, and edges `[2, E]`.

`num_workers` is ignored: our ops use torch's threads.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..ops import checks
from . import edges
from .edges import grid_cluster

__all__ = ["fps", "grid_cluster", "knn", "knn_graph", "nearest", "radius", "radius_graph"]


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: float | Tensor | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | Sequence[int] | None = None,
) -> Tensor:
    """The indices of that fraction of each cloud, rounded up; half by default."""
    starts = _ptr("batch", batch, src) if ptr is None else torch.as_tensor(ptr, device=src.device)
    return edges.fps(src, starts, 0.5 if ratio is None else ratio, random_start)


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Rows of `y`, above their `k` nearest rows of `x`."""
    return edges.knn(x, y, _ptr("batch_x", batch_x, x), _ptr("batch_y", batch_y, y), k, cosine)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    ptr = _ptr("batch", batch, x)
    return _directed(edges.knn(x, x, ptr, ptr, k, cosine, ignore_same_index=not loop), flow)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    """Rows of `y`, above the first rows of `x` that are within `r` of them."""
    ptr_x, ptr_y = _ptr("batch_x", batch_x, x), _ptr("batch_y", batch_y, y)
    return edges.radius(x, y, ptr_x, ptr_y, r, max_num_neighbors, 1, ignore_same_index)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    ptr = _ptr("batch", batch, x)
    return _directed(edges.radius(x, x, ptr, ptr, r, max_num_neighbors, 1, not loop), flow)


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """For each row of `x`, its nearest row of `y`."""
    return edges.nearest(x, y, _ptr("batch_x", batch_x, x), _ptr("batch_y", batch_y, y))


def _ptr(name: str, batch: Tensor | None, points: Tensor) -> Tensor:
    if batch is None:
        return torch.tensor([0, len(points)], device=points.device)
    checks.tensor(name, batch, (len(points),), points, kind="integer")
    if (batch[1:] < batch[:-1]).any():
        raise ValueError(f"{name} must be sorted")
    clouds = int(batch[-1]) + 1 if len(batch) else 1
    return torch.searchsorted(batch.contiguous(), torch.arange(clouds + 1, device=batch.device))


def _directed(found: Tensor, flow: str) -> Tensor:
    checks.choice("flow", flow, ("source_to_target", "target_to_source"))
    return found.flip(0) if flow == "source_to_target" else found
