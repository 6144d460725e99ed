"""Shared per-point layers."""

from torch import Tensor, nn

from ..layers import call_on_rows, fusable, is_plain
from ..ops import checks
from ..ops.clouds import read_layout
from ..ops.lift_pool import HIDDEN, LIFTED
from ..ops.norm_relu import norm_relu
from ..padding import zero_padding
from ..torch_internals import child


@fusable
class Dense(nn.Module):
    """A linear layer, batch norm and ReLU on each row: `[B, N, C_in]` or `[B, C_in]`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels, bias=False)
        self.norm = nn.BatchNorm1d(out_channels)

    def forward(
        self, features: Tensor, lengths: Tensor | None = None, *, ptr: Tensor | None = None
    ) -> Tensor:
        if ptr is not None:  # a packed batch is only rows
            read_layout("features", features, "C", lengths, ptr)
        is_flat = isinstance(features, Tensor) and features.dim() == 2
        rows, linear = features[:, None] if is_flat else features, child(self, "linear")
        checks.tensor("features", rows, ("B", "N", getattr(linear, "in_features", "C")))
        lengths = checks.per_cloud("lengths", lengths, rows)
        if is_plain(linear, "Linear"):
            rows = linear(zero_padding(rows, lengths))
        else:
            rows = call_on_rows(linear, rows, lengths)
        rows = norm_relu(rows, child(self, "norm"), lengths=lengths)
        return rows[:, 0] if is_flat else rows


@fusable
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
        rows = features[:, None] if features.dim() == 2 else features.flatten(0, -3)
        lengths = None if lengths is None else lengths.flatten()
        rows = call_on_rows(self.output, call_on_rows(self.hidden, rows, lengths), lengths)
        return rows.view(*features.shape[:-1], rows.shape[2])
