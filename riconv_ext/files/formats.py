"""Picks a reader by a file's suffix, and checks what it found."""

import os
from collections.abc import Callable
from numbers import Integral
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from . import clouds, meshes
from .axes import Columns
from .columns import read_columns
from .ply import read_ply
from .shape import Fault, Shape, normalized


def load_points(
    path: str | os.PathLike[str],
    count: int | None = None,
    *,
    normalize: bool = False,
    columns: Columns = None,
) -> Tensor:
    """Reads a mesh or cloud file as `[count, 3]` float64 points, in the file's own coordinates.

    A mesh is sampled by area, and a cloud with fewer than `count` points repeats some; every call
    gives the same. With no `count`, these are all the file's points, or a mesh's vertices.
    `normalize=True` centres and scales them to the unit sphere, and then casts to float32.
    `columns` gives a table's x, y and z, by name or by place from 0, or a `.bin`'s row length.

    Raises:
        ValueError: the file is empty, truncated or of another kind. The message names it.
    """
    if isinstance(count, bool) or not isinstance(count, Integral | None):
        raise TypeError(f"count must be an int or None, not {count!r}")
    if count is not None and count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    shape = read_shape(path, columns=columns)
    points = shape.vertices if count is None else shape.sample(count)
    return torch.from_numpy(normalized(points) if normalize else points)


def read_shape(path: str | os.PathLike[str], *, columns: Columns = None) -> Shape:
    """A file's vertices, and its faces if it has any with area."""
    path = Path(path)
    with path.open("rb") as file:
        start, suffix = file.read(4096), path.suffix.lower()
    try:
        if suffix not in _READERS:
            raise Fault(f"its suffix is not one of {', '.join(SUFFIXES)}")
        if not start.strip():
            raise Fault("it is empty")
        return _checked(_READERS[suffix](path, columns), suffix)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"reading {path} needs {error.name}: install riconv_ext with its `files` extra"
        ) from error
    except FileNotFoundError as error:  # one that it refers to
        raise ValueError(f"cannot read {path}: it needs {error}, which is not beside it") from error
    except Fault as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    except Exception as error:  # the libraries meet a damaged file with errors of every kind
        cause = f"it is truncated, or is not a {suffix} file ({type(error).__name__}: {error})"
        raise ValueError(f"cannot read {path}: {cause}") from error


def _checked(shape: Shape, suffix: str) -> Shape:
    shape = shape._replace(vertices=np.ascontiguousarray(shape.vertices, np.float64))
    if not np.isfinite(shape.vertices).all():
        shape = _without_holes(shape, np.any if suffix in (".pcd", ".ply", ".off") else np.all)
    if len(shape.vertices) == 0:
        raise Fault("it holds no points")
    faces = np.empty((0, 3), np.int64) if shape.faces is None else shape.faces
    triangles = (shape.vertices[some.T] for some in (faces[:64], faces))  # the first seldom fail
    has_area = any(np.cross(b - a, c - a).any() for a, b, c in triangles)
    return shape if has_area else Shape(shape.vertices)


def _without_holes(shape: Shape, any_or_all: Callable[..., np.ndarray]) -> Shape:
    """NaN is a sensor's mark for no return. The faces that touch such a point go with it."""
    kept = ~any_or_all(np.isnan(shape.vertices), 1)
    if (bad := kept & ~np.isfinite(shape.vertices).all(1)).any():
        raise Fault(f"point {bad.argmax() + 1} has a coordinate that is not finite")
    if shape.faces is None:
        return Shape(shape.vertices[kept])
    whole = np.flatnonzero(kept[shape.faces].all(1))
    polygons = whole if shape.polygon_of_face is None else shape.polygon_of_face[whole]
    return Shape(shape.vertices[kept], (kept.cumsum() - 1)[shape.faces[whole]], polygons)


_READERS: dict[str, Callable[[Path, Columns], Shape]] = {
    ".off": meshes.read_off,
    ".ply": read_ply,
    ".obj": meshes.read_obj,
    ".stl": meshes.read_stl,
    **dict.fromkeys((".gltf", ".glb"), meshes.read_gltf),
    ".pcd": clouds.read_pcd,
    **dict.fromkeys((".las", ".laz"), clouds.read_las),
    **dict.fromkeys((".xyz", ".pts", ".txt", ".csv", ".tsv", ".asc"), read_columns),
    ".npy": clouds.read_array,
    ".bin": clouds.read_kitti,
}
SUFFIXES = tuple(_READERS)
