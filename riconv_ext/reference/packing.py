"""Packed batches and single clouds, by way of padded batches."""

import torch
from torch import Tensor

from .padding import lengths_of_queries


class Packing:
    """The layout of `rows`: `[B, N, C]` with `lengths`, or `[N, C]` with or without `ptr`."""

    def __init__(self, rows: Tensor, lengths: Tensor | None, ptr: Tensor | None) -> None:
        self.is_flat, self.is_one_cloud = rows.dim() == 2, rows.dim() == 2 and ptr is None
        self.lengths = lengths
        if self.is_flat:
            ptr = torch.tensor([0, len(rows)], device=rows.device) if ptr is None else ptr.long()
            self.starts, self.lengths = ptr[:-1], ptr.diff()
            longest = max([0, *self.lengths.tolist()])
            self.real = torch.arange(longest, device=rows.device) < self.lengths[:, None]

    def pad(self, rows: Tensor) -> Tensor:
        if not self.is_flat:
            return rows
        return rows.new_zeros(*self.real.shape, *rows.shape[1:]).index_put((self.real,), rows)

    def unpad(self, rows: Tensor) -> Tensor:
        return rows[self.real] if self.is_flat else rows

    def renumber(self, indices: Tensor) -> Tensor:
        """Indices `[B, ...]` within each cloud, as the layout counts them."""
        if not self.is_flat:
            return indices
        starts = self.starts.view(-1, *[1] * (indices.dim() - 1))
        return torch.where(indices < 0, indices, indices + starts)

    def per_cloud(self, values: Tensor) -> Tensor:
        return values[0] if self.is_one_cloud else values


def packings_of_search(
    queries: Tensor,
    points: Tensor,
    query_lengths: Tensor | None,
    lengths: Tensor | None,
    query_ptr: Tensor | None,
    ptr: Tensor | None,
) -> tuple[Packing, Packing]:
    query_lengths = lengths_of_queries(queries, points, query_lengths, lengths)
    query_ptr = lengths_of_queries(queries, points, query_ptr, ptr)
    return Packing(queries, query_lengths, query_ptr), Packing(points, lengths, ptr)
