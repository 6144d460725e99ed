"""Shared per-point layers."""

from torch import Tensor, nn

from ..layers import Norm
from ..ops import checks
from ..ops.lift_pool import HIDDEN, LIFTED
from ..ops.norm_relu import norm_relu
from ..padding import zero_padding


class Dense(nn.Module):
    """A linear layer, batch norm and ReLU on each row: `[B, N, C_in]` or `[B, C_in]`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels, bias=False)
        self.norm: Norm = nn.BatchNorm1d(out_channels)

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        if isinstance(features, Tensor) and features.dim() == 2:
            return self.forward(features[:, None], lengths)[:, 0]
        linear = self.linear
        checks.tensor("features", features, ("B", "N", linear.in_features), linear.weight)
        lengths = checks.per_cloud("lengths", lengths, features)
        return norm_relu(linear(zero_padding(features, lengths)), self.norm, lengths=lengths)


class Lift(nn.Module):
    """RIConv's shared MLP, `in_features` to 32 to 64. It owns the weights and running statistics.

    Hand it to `riconv` or `lift_pool`, which fuse it with pooling. Called directly on
    `[..., k, in_features]`, it is the plain MLP.
    """

    out_channels = LIFTED

    def __init__(self, in_features: int = 4) -> None:
        super().__init__()
        self.in_features = in_features
        self.hidden, self.output = Dense(in_features, HIDDEN), Dense(HIDDEN, LIFTED)

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        if features.dim() > 3:
            lengths = None if lengths is None else lengths.flatten()
            rows = self.forward(features.flatten(0, -3), lengths)
            return rows.unflatten(0, features.shape[:-2])
        return self.output(self.hidden(features, lengths), lengths)
