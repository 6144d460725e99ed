"""Rotation-invariant shape embeddings, learned without labels."""

from collections.abc import Iterable
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import rotations
from ..geometries import Geometry
from ..nn import Dense
from ..ops import checks
from ..ops.precision import widen
from ..padding import mean_over_points, zero_padding
from .decoder import FoldingDecoder
from .encoders import RIConvEncoder, RotationSetEncoder
from .pointnet import PointNetEncoder
from .pose import QuaternionNetwork, search_angle
from .preparation import Model, Prepared
from .whitening import collect_codes, fit_whitening

Preset = Literal["default", "paper", "baseline"]
_PRESETS = {
    "default": ("riconv", "search", True),
    "paper": ("rotation_set", "quaternion", False),
    "baseline": ("plain_pointnet", "none", False),
}
EncoderKind = Literal["riconv", "rotation_set", "pointnet", "plain_pointnet"]


class Autoencoder(Model):
    """Encodes a shape whatever its rotation, decodes it in a canonical pose, and rotates it back.

    Train it on `chamfer_distance(model(points), points)`, with upright shapes in the unit sphere.

    Args:
        preset: "default" is the RIConv encoder with pose search and unit embeddings; "paper" is the
            rotation set with the quaternion network; "baseline" is PointNet and FoldingNet alone.
        encoder, pose, unit_length: each overrides the preset's choice. Every encoder but
            "plain_pointnet" is followed by the paper's layers g and f.
        copies: R, the rotated copies that the rotation set pools.
        geometry: the RIConv encoder's features.
        up: the axis that shapes are rotated about.
        width: the size of the embedding and of the folds; g and what leads to it are twice as wide.
        grid: the decoded shape has `grid * grid` points.
        points: how many points of each cloud it keeps. None takes clouds as they come, as the
            paper does.
    """

    embedding_mean: Tensor

    def __init__(
        self,
        preset: Preset = "default",
        *,
        encoder: EncoderKind | None = None,
        pose: Literal["search", "quaternion", "none"] | None = None,
        unit_length: bool | None = None,
        copies: int = 2,
        geometry: Geometry = "paper",
        up: rotations.Up = "y",
        width: int = 512,
        grid: int = 32,
        points: int | None = 1024,
    ) -> None:
        checks.choice("preset", preset, _PRESETS)
        usual_encoder, usual_pose, usual_unit_length = _PRESETS[preset]
        kind, posing = encoder or usual_encoder, pose or usual_pose
        unit_length = usual_unit_length if unit_length is None else unit_length
        checks.choice("encoder", kind, get_args(EncoderKind))
        checks.choice("pose", posing, ("search", "quaternion", "none"))
        checks.choice("up", up, ("x", "y", "z"))
        for name, value, least in ("copies", copies, 0), ("width", width, 2), ("grid", grid, 2):
            checks.count(name, value, least)
        super().__init__(
            points,
            encoder=kind,
            pose=posing,
            unit_length=unit_length,
            copies=copies,
            geometry=geometry,
            up=up,
            width=width,
            grid=grid,
        )
        self.pose, self.unit_length = posing, unit_length
        self.up: rotations.Up = up
        self.encoder: nn.Module
        if kind == "plain_pointnet":
            self.encoder, self.f = PointNetEncoder(width), nn.Sequential()
        else:
            self.encoder = (
                RIConvEncoder(2 * width, geometry)
                if kind == "riconv"
                else RotationSetEncoder(2 * width, copies if kind == "rotation_set" else 0, up)
            )
            self.f = nn.Sequential(Dense(2 * width, width), nn.Linear(width, width))
        self.decoder = FoldingDecoder(width, width, grid)
        self.quaternion = QuaternionNetwork(width) if self.pose == "quaternion" else None
        self.register_buffer("embedding_mean", torch.zeros(width))

    def forward(
        self, points: Tensor, lengths: Tensor | None = None, *, with_code: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """The reconstruction `[B, grid * grid, 3]`, in the input's pose, position and scale.

        `with_code` also returns what it was decoded from, `[B, width]`, for a loss of its own.
        `encode` gives that code, which with `unit_length` it centres and normalises.
        """
        points, lengths, center, radius, _ = self._centered(points, lengths)
        code = self._code(points, lengths)
        decoded = self.decoder(code).to(points.dtype)
        if self.quaternion is not None:
            matrices = rotations.from_quaternions(self.quaternion(points, lengths))
            decoded = rotations.rotate(decoded, matrices)
        elif self.pose == "search":
            angles = search_angle(decoded, points, lengths, self.up, thorough=not self.training)
            decoded = rotations.rotate(decoded, rotations.about(self.up, angles))
        decoded = decoded * radius + center
        return (decoded, code) if with_code else decoded

    def encode(self, points: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Embeddings `[B, width]`. In evaluation, every call gives the same."""
        code = self._code(*self._centered(points, lengths)[:2])
        return F.normalize(code - self.embedding_mean, dim=1) if self.unit_length else code

    def canonical(self, points: Tensor, lengths: Tensor | None = None) -> Tensor:
        """The decoded shapes `[B, grid * grid, 3]`, before they are rotated to the input's pose."""
        return self.decoder(self._code(*self._centered(points, lengths)[:2]))

    def align(self, points: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Rotates upright shapes about the up axis into their canonical pose.

        Returns the rotated points, and the rotations `[B, 3, 3]`: `points @ rotations.mT`.
        """
        centered, kept, *_ = self._centered(points, lengths)
        if self.quaternion is not None:
            quaternions = self.quaternion(centered, kept).to(centered.dtype)
            angles = 2 * torch.atan2(quaternions[:, "wxyz".index(self.up)], quaternions[:, 0])
        elif self.pose == "search":
            decoded = self.decoder(self._code(centered, kept)).to(centered.dtype)
            angles = search_angle(decoded, centered, kept, self.up, thorough=True)
        else:
            raise ValueError('a model with pose="none" learns no canonical pose to align to')
        matrices = rotations.about(self.up, -angles.to(widen(points).dtype))
        return rotations.rotate(zero_padding(points, lengths), matrices), matrices

    @torch.no_grad()
    def fit_embedding_mean(self, batches: Iterable[Tensor]) -> None:
        """Replaces the running mean that training keeps by the exact one. Call `eval()` first."""
        self.embedding_mean.copy_(self._codes(batches).mean(0))

    @torch.no_grad()
    def whiten(self, batches: Iterable[Tensor]) -> None:
        """Fits the mean too, and takes the code's spread along each direction to its square root.

        Reconstructions stay as they were. Call it once, after training and `eval()`, with batches
        `[B, N, 3]` of the training shapes.
        """
        if len(self.f) == 0:
            raise ValueError("the baseline's encoder has no layer to fold the whitening into")
        mean, axes, gains = fit_whitening(self._codes(batches))
        forward, inverse = (axes * gains) @ axes.T, (axes / gains) @ axes.T
        for tensor in self.f[-1].parameters():
            tensor.copy_(forward @ tensor.double())
        for fold in self.decoder.first, self.decoder.second:
            fold.from_code.weight.copy_(fold.from_code.weight.double() @ inverse)
        self.embedding_mean.copy_(forward @ mean)

    def _codes(self, batches: Iterable[Tensor]) -> Tensor:
        return collect_codes(self, lambda x: self._code(*self._centered(x, None)[:2]), batches)

    def _code(self, points: Tensor, lengths: Tensor | None) -> Tensor:
        code = self.f(self.encoder(points, lengths))
        if self.training and code.shape[0] > 0:
            self.embedding_mean.lerp_(code.detach().mean(0).to(self.embedding_mean.dtype), 0.1)
        return code

    def _centered(self, points: Tensor, lengths: Tensor | None) -> Prepared:
        """The decoder needs centred clouds even where nothing else is prepared."""
        prepared = self.prepare(points, lengths)
        if self.points is not None:
            return prepared
        points, lengths, *_ = prepared
        center = mean_over_points(points, lengths)[:, None]
        return Prepared(zero_padding(points - center, lengths), lengths, center, 1.0)
