"""Samples a shape whose parts are labelled in a file beside it."""

from pathlib import Path

import numpy as np

from riconv_ext.files import Shape, spread_indices

# What each may label. A mesh with as many faces as vertices needs one of the last two.
LABEL_SUFFIXES = {".seg": ("vertices", "faces"), ".vseg": ("vertices",), ".fseg": ("faces",)}


def sample_labelled(shape: Shape, path: Path, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The points of `shape.sample`, each with its face's label, or its face's nearest corner's."""
    labels = _read_labels(path)
    of_faces = _labelled_things(shape, path, len(labels)) == "faces"
    if shape.faces is None:
        chosen = spread_indices(shape.vertices, count)
        return shape.vertices[chosen], labels[chosen]
    points, triangles = shape.sample_faces(count)
    if of_faces:
        polygons = triangles if shape.polygon_of_face is None else shape.polygon_of_face[triangles]
        return points, labels[polygons]
    corners = shape.faces[triangles]
    nearest = np.linalg.norm(shape.vertices[corners] - points[:, None], axis=2).argmin(1)
    return points, labels[corners[np.arange(count), nearest]]


def _read_labels(path: Path) -> np.ndarray:
    try:
        labels = np.array(path.read_text("utf-8-sig").split(), np.float64)
    except ValueError as error:
        raise ValueError(f"{path} must have a whole number a line: {error}") from error
    if not (is_whole := np.isfinite(labels) & (labels == labels.round()) & (labels >= 0)).all():
        raise ValueError(f"{path} must have whole numbers from 0, not {labels[is_whole.argmin()]}")
    return labels.astype(np.int64)


def _labelled_things(shape: Shape, path: Path, labels: int) -> str:
    counts = {"vertices": len(shape.vertices), "faces": 0}
    if shape.faces is not None:
        polygons = shape.polygon_of_face
        counts["faces"] = len(shape.faces) if polygons is None else polygons.max() + 1
    fitting = [kind for kind in LABEL_SUFFIXES[path.suffix.lower()] if counts[kind] == labels > 0]
    if len(fitting) > 1:
        raise ValueError(
            f"{path} may label its mesh's {labels} vertices or its {labels} faces: "
            "rename it .vseg or .fseg"
        )
    if not fitting:
        raise ValueError(
            f"{path} has {labels} labels, but its shape has {counts['vertices']} points "
            f"and {counts['faces']} faces"
        )
    return fitting[0]
