"""Optimiser settings and augmentation. Schedules stretch to however many epochs a run has."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from riconv_ext import gather, rotations, thin_at_random
from riconv_ext.geometries import Geometry

PROTOCOLS = ("z/z", "SO3/SO3", "z/SO3")  # training / test; "z" is the data's own up axis


def cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def hold_then_fall(progress: float) -> float:
    return min(1, 2 * (1 - progress))


@dataclass(frozen=True)
class Recipe:
    learning_rate: float = 1e-3
    schedule: Callable[[float], float] = cosine  # from the fraction of training done
    weight_decay: float = 0.0
    muon: bool = False  # for the hidden layers' matrices, in place of AdamW
    label_smoothing: float = 0.0
    stretch: float = 0.0  # each axis, by up to this fraction
    jitter: float = 0.0
    voxels: float = 0.0  # the fraction of shapes that are snapped to a grid of 24 to 48 cells
    thin: bool = False  # for models that prepare their input
    geometry: Geometry = "paper"
    capture: bool = True  # whether a step on a GPU is replayed as a CUDA graph

    def augment(self, points: Tensor, rotation: str, up: rotations.Up) -> Tensor:
        if self.stretch:
            factors = torch.empty_like(points[:, :1]).uniform_(1 - self.stretch, 1 + self.stretch)
            points = points * factors
        if self.voxels:
            snapped, size = torch.rand(2, len(points), 1, 1, device=points.device)
            cells = 12 + 12 * size  # in a unit of length
            points = torch.where(snapped < self.voxels, (points * cells).round() / cells, points)
        if self.jitter:
            points = points + self.jitter * torch.randn_like(points)
        return rotate_at_random(points, rotation, up)

    def thinned(self, points: Tensor) -> tuple[Tensor, Tensor | None]:
        """A model's `points` and `lengths`."""
        if not self.thin:
            return points, None
        indices, lengths = thin_at_random(points)
        return gather(points, indices), lengths


def rotate_at_random(
    points: Tensor, rotation: str, up: rotations.Up, generator: torch.Generator | None = None
) -> Tensor:
    """`rotation` is "upright", "z" or "SO3"."""
    if rotation == "upright":
        return points
    axis = up if rotation == "z" else None
    return rotations.rotate(
        points, rotations.random(len(points), axis, generator=generator, device=points.device)
    )


def rotate_for_test(points: Tensor, rotation: str, up: rotations.Up) -> Tensor:
    """The same rotations on every call, so that scores compare."""
    return rotate_at_random(points, rotation, up, torch.Generator(points.device).manual_seed(0))


_PRINCIPAL = Recipe(
    3e-3, cosine, weight_decay=0.05, label_smoothing=0.2, stretch=0.2, geometry="principal"
)
CLASSIFICATION = {
    # Times 0.7 every 200,000 shapes is 12.3 times in 250 epochs of ModelNet40.
    "paper": Recipe(schedule=lambda progress: 0.7 ** int(12.3 * progress)),
    "principal": _PRINCIPAL,
    "six-ways-up": Recipe(
        3e-3,
        hold_then_fall,
        weight_decay=0.1,
        muon=True,
        label_smoothing=0.2,
        stretch=0.2,
        voxels=0.1,
    ),
}
SEGMENTATION = {
    # Halved ten times in a run.
    "paper": Recipe(schedule=lambda progress: 0.5 ** int(10 * progress), jitter=0.01),
    "principal": _PRINCIPAL,
}
FINE_TUNING = Recipe(1e-3, cosine, weight_decay=0.05, label_smoothing=0.2, stretch=0.2)
EMBEDDING = Recipe(weight_decay=0.01)
