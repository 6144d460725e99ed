"""Optimiser settings and augmentation. Schedules stretch to however many epochs a run has."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from riconv_ext import rotations
from riconv_ext.geometries import Geometry

PROTOCOLS = ("z/z", "SO3/SO3", "z/SO3")  # training / test; "z" is the data's own up axis


def cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class Recipe:
    learning_rate: float = 1e-3
    schedule: Callable[[float], float] = cosine  # from the share of training done
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    stretch: float = 0.0  # each axis, by up to this share
    jitter: float = 0.0
    geometry: Geometry = "paper"

    def augment(self, points: Tensor, rotation: str, up: rotations.Up) -> Tensor:
        if self.stretch:
            factors = torch.empty_like(points[:, :1]).uniform_(1 - self.stretch, 1 + self.stretch)
            points = points * factors
        if self.jitter:
            points = points + self.jitter * torch.randn_like(points)
        return turn(points, rotation, up)


def turn(
    points: Tensor, rotation: str, up: rotations.Up, generator: torch.Generator | None = None
) -> Tensor:
    """`rotation` is "upright", "z" or "SO3"."""
    if rotation == "upright":
        return points
    axis = up if rotation == "z" else None
    return rotations.rotate(
        points, rotations.random(len(points), axis, generator=generator, device=points.device)
    )


def turn_for_test(points: Tensor, rotation: str, up: rotations.Up) -> Tensor:
    """The same rotations on every call, so that scores compare."""
    return turn(points, rotation, up, torch.Generator(points.device).manual_seed(0))


_PRINCIPAL = Recipe(
    3e-3, cosine, weight_decay=0.05, label_smoothing=0.2, stretch=0.2, geometry="principal"
)
CLASSIFICATION = {
    # Times 0.7 every 200,000 shapes is 12.3 times in 250 epochs of ModelNet40.
    "paper": Recipe(schedule=lambda progress: 0.7 ** int(12.3 * progress)),
    "principal": _PRINCIPAL,
}
SEGMENTATION = {
    # Halved every 20 epochs of 200.
    "paper": Recipe(schedule=lambda progress: 0.5 ** int(10 * progress), jitter=0.01),
    "principal": _PRINCIPAL,
}
EMBEDDING = Recipe(weight_decay=0.01)
