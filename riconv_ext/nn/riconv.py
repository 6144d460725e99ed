"""The RIConv layer."""

import math

import torch
from torch import Tensor, nn

from ..geometries import GEOMETRIES, Geometry
from ..groups import AXES, Axis
from ..ops import checks
from ..ops.index import Index
from ..ops.norm_relu import norm_relu
from ..ops.riconv import convolve, read_clouds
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
        radius: float | None = None,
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
        self.radius = None if radius is None else checks.length("radius", radius)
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
        points: Tensor | Index,
        features: Tensor | None = None,
        queries: Tensor | None = None,
        *,
        center: Tensor | None = None,
        frame: Tensor | None = None,
        lengths: Tensor | None = None,
        query_lengths: Tensor | None = None,
        ptr: Tensor | None = None,
        query_ptr: Tensor | None = None,
    ) -> Tensor:
        """`[B, N, 3]`, `[B, N, in_channels]` and `[B, M, 3]` to `[B, M, out_channels]`."""
        asked, searched = read_clouds(points, queries, lengths, query_lengths, ptr, query_ptr)
        if features is None and self.in_channels:
            raise ValueError(
                f"this layer takes features of shape [B, N, {self.in_channels}], not None"
            )
        if not self.in_channels and isinstance(features, Tensor) and features.shape[-1] > 0:
            raise ValueError("this layer takes no features: call layer(points, None, queries)")
        if features is not None:
            features = searched.read_rows("features", features, self.in_channels)
        weight, lift = parameter(self, "weight"), child(self, "lift")
        options = self.k, self.radius, self.axis, center, self.geometry, frame
        out = convolve(asked, searched, features, weight, None, lift, *options)
        return asked.as_given(norm_relu(out, child(self, "norm"), lengths=asked.lengths))

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, k={self.k}, bins={self.bins}"
        sizes += "" if self.radius is None else f", radius={self.radius}"
        return f"{sizes}, axis={self.axis!r}, geometry={self.geometry!r}"
