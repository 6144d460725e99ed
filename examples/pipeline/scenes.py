"""Generated scenes, each scanned from two places, so that a descriptor trains with no download.

Lengths are in voxels, and z is up.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from riconv_ext import rotations

SCAN_POINTS = 128 * 128


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)


def log_uniform(low: float, high: float, *shape: int) -> Tensor:
    return uniform(math.log(low), math.log(high), *shape).exp()


def scan_scene() -> Tensor:
    """`[2, SCAN_POINTS, 3]` in one frame: a room or a street, by a depth camera or a LiDAR."""
    lidar = bool(torch.rand(()) < 0.3)
    room = torch.cat([uniform(25, 70, 2) if lidar else uniform(25, 45, 2), uniform(13, 28, 1)])
    solids = _furnish(room)
    floor = -room[2]
    place = torch.cat([room[:2] * uniform(-0.5, 0.5, 2), floor + uniform(7, 16, 1)])
    if not lidar:
        place = room * torch.tensor([-0.6, 0, 0]) + room * uniform(-0.3, 0.3, 3)
    heading = uniform(-0.7, 0.7)
    baseline = log_uniform(1, 16)
    scans = []
    for _ in range(2):
        origin = place + baseline * uniform(-1, 1, 3) * torch.tensor([1, 1, 0 if lidar else 0.3])
        origin = origin.clamp(-0.95 * room, 0.95 * room)
        rays = _lidar_rays(room) if lidar else _camera_rays()
        rays = rays @ rotations.about("z", heading + uniform(-0.3, 0.3)).T
        depths = _cast(origin, rays, room, *solids)
        depths *= 1 + log_uniform(5e-4, 6e-3) * torch.randn_like(depths)
        scans.append(origin + rays * depths[:, None])
    return bend(torch.stack(scans), log_uniform(0.02, 1.5))


def bend(points: Tensor, amplitude: Tensor | float) -> Tensor:
    """Moves the points by a smooth random field."""
    waves = torch.randn(3, 8) * log_uniform(0.05, 0.3, 8)
    phases = uniform(0, 2 * math.pi, 8)
    pushes = torch.randn(8, 3) * amplitude / 2
    waves, phases, pushes = (each.to(points) for each in (waves, phases, pushes))
    return points + (points @ waves + phases).sin() @ pushes


def _furnish(room: Tensor, pieces: int = 28, parts: int = 5) -> tuple[Tensor, Tensor, Tensor]:
    """The centres, axes and half sizes of solids, in clusters that stand for furniture."""
    size = log_uniform(2.5, 11, pieces, 1, 1)
    place = room * uniform(-1.15, 1.15, pieces, 1, 3).clamp(-0.95, 0.95)
    standing = torch.rand(pieces, 1) < 0.7
    place[..., 2] = torch.where(standing, size[..., 0] * 0.7 - room[2], place[..., 2])
    angle = uniform(0, 2 * math.pi, pieces) * (torch.rand(pieces) < 0.5)
    tumbled = torch.rand(pieces, 1, 1) < 0.15
    axes = torch.where(tumbled, rotations.random(pieces), rotations.about("z", angle))
    centers = place + size * uniform(-0.9, 0.9, pieces, parts, 3) @ axes
    half_sizes = size * log_uniform(0.1, 1.5, pieces, parts, 3).clamp(max=1)
    return centers.flatten(0, 1), axes.repeat_interleave(parts, 0), half_sizes.flatten(0, 1)


def _directions(azimuths: Tensor, elevations: Tensor) -> Tensor:
    azimuth, elevation = torch.cartesian_prod(azimuths, elevations).T
    return F.normalize(torch.stack([azimuth.cos(), azimuth.sin(), elevation.tan()], 1))


def _camera_rays() -> Tensor:
    rays = _directions(torch.linspace(-0.65, 0.65, 128), torch.linspace(-0.5, 0.5, 128))
    return rays @ rotations.about("y", uniform(0.1, 0.5)).T


def _lidar_rays(room: Tensor) -> Tensor:
    """Higher rooms get fewer beams."""
    beams, top = (32, 0.2) if room[2] > 20 else (64, 0.7)
    azimuths = torch.linspace(-math.pi, math.pi, SCAN_POINTS // beams)
    rays = _directions(azimuths, torch.linspace(-0.55, top, beams))
    return rays @ rotations.about("y", uniform(-0.03, 0.03)).T


def _cast(
    origin: Tensor, rays: Tensor, room: Tensor, centers: Tensor, axes: Tensor, half_sizes: Tensor
) -> Tensor:
    """How far each ray goes. Of nine solids, six are boxes, two ellipsoids and one a bush."""
    depths = ((room - origin * rays.sign()) / rays.abs()).amin(1)
    to_unit = axes / half_sizes[:, :, None]
    starts = to_unit @ (origin - centers)[:, :, None]
    clearances = ((starts[..., 0].abs() - 1) * half_sizes).amax(1)
    for number in (clearances > 9).nonzero()[:, 0].tolist():  # nearer ones would block the view
        start, steps = starts[number], to_unit[number] @ rays.T
        if number % 3:
            middle, half = -start / steps, 1 / steps.abs()
            entry, leave = (middle - half).amax(0), (middle + half).amin(0)
        else:
            squared = steps.square().sum(0)
            leave = -(start * steps).sum(0) / squared
            gap = leave.square() - (start.square().sum() - 1) / squared
            half = gap.clamp(min=0).sqrt()
            entry = leave - (half if number % 9 else half * uniform(-1, 1, len(rays)))
        depths = torch.where((entry > 0) & (entry < leave), depths.minimum(entry), depths)
    return depths
