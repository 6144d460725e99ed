"""What a shape file holds."""

from typing import NamedTuple

import numpy as np
import torch


class Fault(ValueError):
    """What is wrong with a file, in words that follow its name."""


class Shape(NamedTuple):
    vertices: np.ndarray  # [N, 3], float64, in the file's coordinates and order
    faces: np.ndarray | None = None  # [F, 3], a mesh's triangles
    polygon_of_face: np.ndarray | None = None  # [F], the file's own face of each, if they differ

    def sample(self, count: int) -> np.ndarray:
        """`count` points, the same on every call: a mesh's by area, or some of a cloud's."""
        if self.faces is None:
            return self.vertices[spread_indices(self.vertices, count)]
        return self.sample_faces(count)[0]

    def sample_faces(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """A mesh's `sample`, and the triangle that each point lies on."""
        assert self.faces is not None
        a, b, c = self.vertices.take(self.faces.T, 0)
        areas = np.linalg.norm(np.cross(b - a, c - a), axis=1).cumsum()
        random = np.random.default_rng(0).random
        chosen, weights = areas.searchsorted(random(count) * areas[-1]), random((count, 2, 1))
        # Points in the far half of the parallelogram are mirrored into the triangle.
        u, v = np.where(weights.sum(1, keepdims=True) > 1, 1 - weights, weights).swapaxes(0, 1)
        return a[chosen] + u * (b[chosen] - a[chosen]) + v * (c[chosen] - a[chosen]), chosen


def spread_indices(points: np.ndarray, count: int) -> np.ndarray:
    """Picks `count` points, with repeats only if there are fewer, and keeps them in order.

    They are evenly spaced in rank of distance from the mean. That is as fair as a random sample,
    and picks the same points whatever the cloud's pose, scale and order.
    """
    x, y, z = np.square(points - points.mean(0)).T
    # Their bits order as distances do, and torch sorts integers several times faster.
    keys = (x + y + z).astype(np.float64, copy=False).view(np.int64)
    by_distance = torch.from_numpy(keys).argsort(stable=True).numpy()
    return np.sort(by_distance[(2 * np.arange(count) + 1) * len(points) // (2 * count)])


def normalized(points: np.ndarray) -> np.ndarray:
    """Clouds `[..., N, 3]` centred on their mean and scaled to the unit sphere, then as float32."""
    offsets = points - points.mean(-2, keepdims=True, dtype=np.float64)
    radius = np.linalg.norm(offsets, axis=-1, keepdims=True).max(-2, keepdims=True)
    return (offsets / np.where(radius > 0, radius, 1)).astype(np.float32)
