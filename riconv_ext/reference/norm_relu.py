"""Batch norm and ReLU, alone and after a linear layer."""

from typing import Any

from torch import Tensor

from .padding import is_real, zero_padding


def norm_relu(
    values: Tensor, norm: Any, *, lengths: Tensor | None = None, ptr: Tensor | None = None
) -> Tensor:
    if values.dim() == 2:
        return norm_relu(values[None], norm)[0]
    real = is_real(values, lengths)
    rows = values[real]
    if norm.training and len(rows) < 2:  # too few for statistics, so the running ones stand in
        rows = (rows - norm.running_mean) * (norm.running_var + norm.eps).rsqrt()
        rows = rows * norm.weight + norm.bias
        norm.num_batches_tracked += norm.track_running_stats
    else:
        rows = norm(rows)
    return rows.new_zeros(values.shape).index_put((real,), rows.relu())


def dense(values: Tensor, layer: Any, lengths: Tensor | None) -> Tensor:
    return norm_relu(layer.linear(zero_padding(values, lengths)), layer.norm, lengths=lengths)
