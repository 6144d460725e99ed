"""Triangles for concave faces. trimesh fans each out from a corner, which covers its notches."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np


def triangulate(vertices: np.ndarray, polygons: Iterable[Sequence[int]]) -> np.ndarray | None:
    """`[F, 3]`, or None if every polygon is convex, so that any fan is right."""
    triangles, all_convex = [], True
    for size, same in itertools.groupby(sorted(polygons, key=len), len):
        if size < 3:
            continue
        faces = np.array(list(same), np.int64)
        corners = vertices[faces] - vertices[faces[:, :1]]
        following, previous = np.roll(corners, -1, 1), np.roll(corners, 1, 1)
        normals = np.cross(corners, following).sum(1)
        turns = (np.cross(corners - previous, following - corners) * normals[:, None]).sum(2)
        convex = (turns >= -1e-6 * np.square(normals).sum(1, keepdims=True)).all(1)
        triangles += [faces[convex][:, [0, i, i + 1]] for i in range(1, size - 1)]
        triangles += [faces[i][_clip_ears(corners[i], normals[i])] for i in np.flatnonzero(~convex)]
        all_convex &= bool(convex.all())
    return None if all_convex else np.concatenate(triangles)


def _clip_ears(outline: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Triangles of the outline's corners, wound as it is."""
    from mapbox_earcut import triangulate_float64

    flat = np.ascontiguousarray(np.delete(outline, np.abs(normal).argmax(), 1))
    found = triangulate_float64(flat, np.array([len(flat)], np.uint32)).reshape(-1, 3)
    a, b, c = outline[found.T]
    return found if np.cross(b - a, c - a).sum(0) @ normal > 0 else found[:, ::-1]
