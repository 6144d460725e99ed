"""The rules for padded batches, written a second time."""

import torch
from torch import Tensor


def is_real(rows: Tensor, lengths: Tensor | None) -> Tensor:
    """`[B, N]`, for `rows` `[B, N, ...]`."""
    if lengths is None:
        return rows.new_ones(rows.shape[:2], dtype=torch.bool)
    return rows.new_ones(rows.shape[:2], dtype=torch.int64).cumsum(1) <= lengths[:, None]


def real_counts(rows: Tensor, lengths: Tensor | None) -> Tensor:
    return is_real(rows, lengths).sum(1)


def zero_padding(rows: Tensor, lengths: Tensor | None) -> Tensor:
    return rows.masked_fill(~is_real(rows, lengths)[..., None], 0)


def mean_over_points(rows: Tensor, lengths: Tensor | None) -> Tensor:
    counts = real_counts(rows, lengths)[:, None]
    return zero_padding(rows, lengths).sum(1) / counts.masked_fill(counts == 0, 1)


def lengths_of_queries(
    queries: Tensor | None, points: Tensor, query_lengths: Tensor | None, lengths: Tensor | None
) -> Tensor | None:
    if query_lengths is not None or lengths is None:
        return query_lengths
    is_alias = queries is None or queries is points or _view(queries) == _view(points)
    return lengths if is_alias else None


def _view(values: Tensor) -> tuple[object, ...]:
    return values.device, values.data_ptr(), values.shape, values.stride()
