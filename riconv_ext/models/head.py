"""The prediction head that the classifiers and the segmenter share."""

import torch
from torch import Tensor, nn

from ..nn import Dense
from ..padding import zero_padding


class Head(nn.Module):
    """Two dense layers, dropout of a half and a linear layer, on each row of `[B, N, C]`."""

    def __init__(self, channels: int, first: int, second: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = Dense(channels, first), Dense(first, second)
        self.scores = nn.Linear(second, outputs)

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        rows = self.second(self.first(features, lengths), lengths)
        return zero_padding(self.scores(drop_half(rows) if self.training else rows), lengths)


def drop_half(rows: Tensor) -> Tensor:
    """Dropout at 0.5. On a CPU torch draws a number for each element; here each takes one bit."""
    if not rows.is_cpu or rows.shape[-1] % 32:
        return nn.functional.dropout(rows, 0.5)
    draws = torch.randint(
        -(2**31), 2**31, (*rows.shape[:-1], rows.shape[-1] // 32, 1), dtype=torch.int32
    )
    keep = (draws >> torch.arange(32, dtype=torch.int32)) & 1
    return rows * (keep.flatten(-2) * 2).to(rows.dtype)
