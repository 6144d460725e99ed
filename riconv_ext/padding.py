"""Padded batches: `rows` is `[B, N, ...]`, and `lengths` says how many of each N are real."""

import torch
from torch import Tensor

from .torch_internals import holds_values


def real_counts(rows: Tensor, lengths: Tensor | None) -> Tensor:
    if lengths is None:
        return torch.full((rows.shape[0],), rows.shape[1], device=rows.device)
    return lengths.clamp(0, rows.shape[1])


def lengths_of_queries(
    queries: Tensor | None, points: Tensor, query_lengths: Tensor | None, lengths: Tensor | None
) -> Tensor | None:
    """Queries that are the points themselves, or an alias of them, have the points' padding."""
    if query_lengths is not None or lengths is None:
        return query_lengths
    return lengths if queries is None or is_alias(queries, points) else None


def is_alias(queries: Tensor, points: Tensor) -> bool:
    if queries is points:
        return True
    if not (isinstance(queries, Tensor) and isinstance(points, Tensor)):
        return False
    has_memory = not torch.compiler.is_compiling() and holds_values(queries)
    return has_memory and queries.device == points.device and queries.is_set_to(points)


def is_real(rows: Tensor, lengths: Tensor | None) -> Tensor:
    return torch.arange(rows.shape[1], device=rows.device) < real_counts(rows, lengths)[:, None]


def zero_padding(rows: Tensor, lengths: Tensor | None) -> Tensor:
    """For `[B, N, C]`. Unlike a product with a mask, this removes NaN."""
    return rows if lengths is None else torch.where(is_real(rows, lengths)[..., None], rows, 0)


def mean_over_points(rows: Tensor, lengths: Tensor | None) -> Tensor:
    """`[B, N, C]` to `[B, C]`, and 0 for an empty cloud."""
    if lengths is None and rows.shape[1] > 0:
        return rows.mean(1)
    return zero_padding(rows, lengths).sum(1) / real_counts(rows, lengths).clamp(min=1)[:, None]


def at_most(count: int, size: int) -> int:
    """The smaller, for a tensor's size that `torch.compile` or `torch.jit.trace` may follow."""
    if isinstance(size, Tensor):
        return size.clamp(max=count)
    # torch 2.11 cannot compile `sym_min` of plain numbers. To the compiler, every size is an int.
    return min(count, size) if isinstance(size, int) else torch.sym_min(count, size)
