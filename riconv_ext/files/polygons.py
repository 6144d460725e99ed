"""Triangles for faces of any size. A fan from one corner would cover a concave face's notches."""

import numpy as np

from .shape import Fault, Shape


def triangulate(
    vertices: np.ndarray, indices: np.ndarray, starts: np.ndarray, sizes: np.ndarray, step: int = 1
) -> Shape:
    """Face i has `sizes[i]` corners, at every `step` of `indices` from `starts[i]`."""
    triangles, origins = [np.empty((0, 3), np.int64)], [np.empty(0, np.int64)]
    for size in np.flatnonzero(np.bincount(sizes)[3:]) + 3:
        rows = np.flatnonzero(sizes == size)
        faces = indices[starts[rows, None] + step * np.arange(size)]
        found, source = _split(vertices, checked_corners(faces, len(vertices)))
        triangles.append(found)
        origins.append(rows[source])
    numbers = None if (sizes == 3).all() else np.concatenate(origins)
    return Shape(vertices, np.concatenate(triangles), numbers)


def checked_corners(faces: np.ndarray, vertices: int) -> np.ndarray:
    if len(faces) and not 0 <= faces.min() <= faces.max() < vertices:
        raise Fault(f"a face refers to a vertex that is not among its {vertices}")
    return faces.astype(np.int64, copy=False)


def _split(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Triangles for faces of one size, and the row that each came from."""
    if (size := faces.shape[1]) == 3:
        return faces, np.arange(len(faces))
    corners = vertices[faces] - vertices[faces[:, :1]]
    following, previous = np.roll(corners, -1, 1), np.roll(corners, 1, 1)
    normals = np.cross(corners, following).sum(1)
    cross_products = np.einsum(
        "fcd,fd->fc", np.cross(corners - previous, following - corners), normals
    )
    concave = (cross_products < -1e-6 * np.square(normals).sum(1, keepdims=True)).any(1)
    fan = [[0, 1, 2], *([i, i + 1, 0] for i in range(2, size - 1))]
    pieces = [(faces[~concave][:, blade], np.flatnonzero(~concave)) for blade in fan]
    for row in np.flatnonzero(concave):
        ears = _clip_ears(corners[row], normals[row])
        pieces.append((faces[row][ears], np.full(len(ears), row)))
    triangles, rows = map(np.concatenate, zip(*pieces, strict=True))
    return triangles, rows


def _clip_ears(outline: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Triangles of the outline's corners, wound as it is."""
    from mapbox_earcut import triangulate_float64

    flat = np.ascontiguousarray(np.delete(outline, np.abs(normal).argmax(), 1))
    found = triangulate_float64(flat, np.array([len(flat)], np.uint32)).reshape(-1, 3)
    a, b, c = outline[found.T]
    return found if np.cross(b - a, c - a).sum(0) @ normal > 0 else found[:, ::-1]
