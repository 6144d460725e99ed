"""Rotation matrices, `[..., 3, 3]`, and rotating clouds by them."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Up = Literal["x", "y", "z"]


def rotate(points: Tensor, rotations: Tensor) -> Tensor:
    """`points @ rotations.mT` for `[..., N, 3]`, out of the reach of TF32 and autocast."""
    x, y, z = points.split(1, -1)
    from_x, from_y, from_z = rotations.mT.split(1, -2)
    return (x * from_x).addcmul(y, from_y).addcmul(z, from_z)


def from_quaternions(quaternions: Tensor) -> Tensor:
    """For `[..., 4]` in the order w, x, y, z, of any length."""
    w, v = F.normalize(quaternions, dim=-1)[..., None, :].split([1, 3], -1)
    axes = torch.eye(3, dtype=v.dtype, device=v.device).expand(*v.shape[:-2], 3, 3)
    half = torch.linalg.cross(v, axes)  # rotating the three axes at once takes few launches
    return axes.add(torch.linalg.cross(v, half).addcmul(w, half), alpha=2).mT


def about(up: Up, angles: Tensor) -> Tensor:
    """Right-handed rotations about an axis, in radians."""
    if up not in ("x", "y", "z"):
        raise ValueError(f"up must be 'x', 'y' or 'z', not {up!r}")
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    entries = [zero + 1, zero, zero, zero, cos, -sin, zero, sin, cos]
    shift = "xyz".index(up)
    return torch.stack(entries, -1).unflatten(-1, (3, 3)).roll((shift, shift), (-2, -1))


def random(
    count: int,
    up: Up | None = None,
    *,
    generator: torch.Generator | None = None,
    device: torch.device | None = None,
) -> Tensor:
    """`[count, 3, 3]`, uniform over the rotations about `up`, or over all rotations without one."""
    if up is None:
        return from_quaternions(torch.randn(count, 4, generator=generator, device=device))
    return about(up, 2 * torch.pi * torch.rand(count, generator=generator, device=device))
