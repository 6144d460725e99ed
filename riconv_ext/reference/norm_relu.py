"""Batch norm and ReLU, alone and after a linear layer."""

from torch import Tensor

from ..layers import DenseLike, Norm
from ..padding import is_real, zero_padding


def norm_relu(values: Tensor, norm: Norm, *, lengths: Tensor | None = None) -> Tensor:
    real = is_real(values, lengths)
    rows = values[real]
    if norm.training and len(rows) < 2:  # torch refuses, but a ragged batch cannot be read back
        rows = (rows - rows) * norm.weight + norm.bias
    else:
        rows = norm(rows)
    return rows.new_zeros(values.shape).index_put((real,), rows.relu())


def dense(values: Tensor, layer: DenseLike, lengths: Tensor | None) -> Tensor:
    return norm_relu(layer.linear(zero_padding(values, lengths)), layer.norm, lengths=lengths)
