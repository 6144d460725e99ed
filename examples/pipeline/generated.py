"""Simple shapes with labelled parts, so that every example runs with no download. Up is y."""

import numpy as np
import torch

from riconv_ext.files import normalized

from .shapes import ShapeSet, Split

Triple = tuple[float, float, float]
Solid = tuple[int, str, Triple, Triple]  # the part, the kind, the half sizes and the centre


def _legs(part: int, x: float, z: float, height: float) -> list[Solid]:
    return [
        (part, "box", (0.05, height, 0.05), (i * x, -height, j * z))
        for i in (-1, 1)
        for j in (-1, 1)
    ]


_DESIGNS: dict[str, list[Solid]] = {
    "table": [(0, "box", (1, 0.04, 0.6), (0, 0, 0)), *_legs(1, 0.9, 0.5, 0.4)],
    "chair": [
        (0, "box", (0.5, 0.05, 0.5), (0, 0, 0)),
        (1, "box", (0.5, 0.5, 0.05), (0, 0.5, -0.45)),
        *_legs(2, 0.45, 0.45, 0.4),
    ],
    "airplane": [
        (0, "ball", (0.14, 0.14, 1), (0, 0, 0)),
        (1, "box", (0.9, 0.02, 0.15), (0, 0, 0.1)),
        (2, "box", (0.02, 0.2, 0.1), (0, 0.2, -0.85)),
    ],
    "bed": [(0, "box", (0.6, 0.15, 1), (0, 0, 0)), (1, "box", (0.6, 0.35, 0.04), (0, 0.25, -1))],
    "bench": [
        (0, "box", (1, 0.04, 0.25), (0, 0, 0)),
        (1, "box", (1, 0.2, 0.03), (0, 0.3, -0.25)),
        *_legs(2, 0.9, 0.2, 0.2),
    ],
    "screen": [
        (0, "box", (0.8, 0.5, 0.03), (0, 0.8, 0.1)),
        (1, "tube", (0.06, 0.3, 0.06), (0, 0.3, 0)),
        (1, "box", (0.3, 0.02, 0.25), (0, 0, 0)),
    ],
    "lamp": [
        (0, "ball", (0.35, 0.04, 0.35), (0, 0, 0)),
        (1, "tube", (0.03, 0.7, 0.03), (0, 0.7, 0)),
        (2, "tube", (0.35, 0.2, 0.35), (0, 1.5, 0)),
    ],
    "bottle": [
        (0, "tube", (0.3, 0.6, 0.3), (0, 0, 0)),
        (1, "tube", (0.1, 0.25, 0.1), (0, 0.85, 0)),
    ],
    "hammer": [
        (0, "tube", (0.07, 0.8, 0.07), (0, 0, 0)),
        (1, "box", (0.35, 0.1, 0.1), (0.1, 0.85, 0)),
    ],
    "snowman": [
        (0, "ball", (0.5, 0.5, 0.5), (0, 0, 0)),
        (1, "ball", (0.3, 0.3, 0.3), (0, 0.75, 0)),
    ],
}


def generate(points: int, train: int = 32, test: int = 10) -> ShapeSet:
    """That many shapes of each of ten classes, the same on every call."""
    rng = np.random.default_rng(0)
    first_parts = np.cumsum([0, *(design[-1][0] + 1 for design in _DESIGNS.values())])

    def split(count: int) -> Split:
        labels = np.tile(np.arange(len(_DESIGNS)), count)
        clouds, parts = zip(
            *(_draw(list(_DESIGNS.values())[c], points, rng) for c in labels), strict=True
        )
        arrays = normalized(np.stack(clouds)), labels, np.stack(parts) + first_parts[labels, None]
        return Split(*map(torch.from_numpy, arrays))

    return ShapeSet(split(train), split(test), list(_DESIGNS), "y")


def _draw(
    design: list[Solid], count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    parts, kinds, sizes, centers = map(np.array, zip(*design, strict=True))
    sizes = sizes * rng.uniform(0.85, 1.15, sizes.shape)
    sides = sizes[:, [1, 2, 0]] * sizes[:, [2, 0, 1]]  # the area facing along each axis
    solid, axis = np.divmod(rng.choice(sides.size, count, p=sides.ravel() / sides.sum()), 3)
    box = rng.uniform(-1, 1, (count, 3))
    box[np.arange(count), axis] = rng.choice([-1, 1], count)
    ball = rng.normal(size=(count, 3))
    tube = ball / np.linalg.norm(ball[:, ::2], axis=1, keepdims=True)
    tube[:, 1] = rng.uniform(-1, 1, count)
    ball /= np.linalg.norm(ball, axis=1, keepdims=True)
    kind = kinds[solid, None]
    unit = np.where(kind == "box", box, np.where(kind == "ball", ball, tube))
    return (unit * sizes[solid] + centers[solid]) * rng.uniform(0.8, 1.2, 3), parts[solid]
