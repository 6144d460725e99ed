"""The RIConv layer."""

import math

import torch
from torch import Tensor, nn

from ..geometries import GEOMETRIES, Geometry
from ..groups import AXES, Axis
from ..ops import checks
from ..ops.norm_relu import norm_relu
from ..ops.riconv import riconv
from ..padding import lengths_of_queries
from ..torch_internals import child, parameter
from .dense import Lift


class RIConv(nn.Module):
    """Lift, `riconv`, batch norm and ReLU. Fewer queries than points downsample; more upsample.

    `in_channels` is 0 for a layer that takes no features. `lift=False` pools the raw geometry.
    The other arguments, here and in `forward`, are those of `riconv`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        k: int,
        bins: int,
        *,
        axis: Axis = "center",
        geometry: Geometry = "paper",
        lift: bool = True,
    ) -> None:
        super().__init__()
        checks.count("in_channels", in_channels, 0)
        for name, value in ("out_channels", out_channels), ("k", k), ("bins", bins):
            checks.count(name, value, 1)
        checks.choice("axis", axis, AXES)
        checks.choice("geometry", geometry, GEOMETRIES)
        self.in_channels, self.out_channels, self.k, self.bins = in_channels, out_channels, k, bins
        self.axis: Axis = axis
        self.geometry: Geometry = geometry
        self.lift = Lift(GEOMETRIES[geometry].width) if lift else None
        channels = in_channels + (Lift.out_channels if lift else GEOMETRIES[geometry].width)
        bound = 1 / math.sqrt(channels * bins)  # as for torch's convolutions
        self.weight = nn.Parameter(
            torch.empty(out_channels, channels, bins).uniform_(-bound, bound)
        )
        self.norm = nn.BatchNorm1d(out_channels)

    def forward(
        self,
        points: Tensor,
        features: Tensor | None = None,
        queries: Tensor | None = None,
        *,
        center: Tensor | None = None,
        frame: Tensor | None = None,
        lengths: Tensor | None = None,
        query_lengths: Tensor | None = None,
    ) -> Tensor:
        """`[B, N, 3]`, `[B, N, in_channels]` and `[B, M, 3]` to `[B, M, out_channels]`."""
        if features is not None:
            checks.tensor("features", features, ("B", "N", self.in_channels))
        elif self.in_channels:
            raise ValueError(
                f"this layer takes features of shape [B, N, {self.in_channels}], not None"
            )
        query_lengths = lengths_of_queries(queries, points, query_lengths, lengths)
        out = riconv(
            points,
            features,
            queries,
            parameter(self, "weight"),
            k=self.k,
            lift=child(self, "lift"),
            axis=self.axis,
            center=center,
            geometry=self.geometry,
            frame=frame,
            lengths=lengths,
            query_lengths=query_lengths,
        )
        return norm_relu(out, child(self, "norm"), lengths=query_lengths)

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, k={self.k}, bins={self.bins}"
        return f"{sizes}, axis={self.axis!r}, geometry={self.geometry!r}"
