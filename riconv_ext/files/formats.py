"""Picks a reader by a file's suffix, and checks what it found."""

import io
import os
import re
from collections.abc import Callable
from functools import partial
from numbers import Integral
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .columns import read_columns
from .meshes import read_mesh
from .shape import Fault, Shape, normalized


def load_points(
    path: str | os.PathLike[str], count: int | None = None, *, normalize: bool = False
) -> Tensor:
    """Reads a mesh or cloud file as `[count, 3]` float64 points, in the file's own coordinates.

    A mesh is sampled by area, and a cloud with fewer than `count` points repeats some; every call
    gives the same. With no `count`, these are all the file's points, or a mesh's vertices.
    `normalize=True` centres and scales them to the unit sphere, and then casts to float32.

    Raises:
        ValueError: the file is empty, truncated or of another kind. The message names it.
    """
    if isinstance(count, bool) or not isinstance(count, Integral | None):
        raise TypeError(f"count must be an int or None, not {count!r}")
    if count is not None and count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    shape = read_shape(path)
    points = shape.vertices if count is None else shape.sample(count)
    return torch.from_numpy(normalized(points) if normalize else points)


def read_shape(path: str | os.PathLike[str]) -> Shape:
    """A file's vertices, and its faces if it has any with area."""
    path = Path(path)
    data, suffix = path.read_bytes(), path.suffix.lower()
    try:
        if suffix not in _READERS:
            raise Fault(f"its suffix is not one of {', '.join(SUFFIXES)}")
        if not data or data.isspace():
            raise Fault("it is empty")
        return _checked(_READERS[suffix](data))
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'reading {path} needs {error.name}: run `pip install ".[files]"` in the checkout'
        ) from error
    except Fault as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    except Exception as error:  # the libraries meet a damaged file with errors of every kind
        cause = f"it is truncated, or is not a {suffix} file ({type(error).__name__}: {error})"
        raise ValueError(f"cannot read {path}: {cause}") from error


def _checked(shape: Shape) -> Shape:
    vertices, faces = np.ascontiguousarray(shape.vertices, np.float64), shape.faces
    if len(vertices) == 0:
        raise Fault("it holds no points")
    if not (finite := np.isfinite(vertices)).all():
        raise Fault(f"point {finite.argmin() // 3 + 1} has a coordinate that is not finite")
    if faces is None or len(faces) == 0:
        return Shape(vertices)
    if not shape.has_sound_faces():
        raise Fault(f"a face refers to a vertex that is not among its {len(vertices)}")
    triangles = (vertices[some.T] for some in (faces[:64], faces))  # the first few seldom fail
    has_area = any(np.cross(b - a, c - a).any() for a, b, c in triangles)
    return Shape(vertices, faces if has_area else None)


def _read_pcd(data: bytes) -> Shape:
    from pypcd4 import PointCloud

    # pypcd4 wants exactly one space between values.
    if re.search(rb"(?m)^DATA\s+ascii", data[:4096]):
        data = b"\n".join(filter(None, map(b" ".join, map(bytes.split, data.splitlines()))))
    cloud = PointCloud.from_fileobj(io.BytesIO(data))  # type: ignore[arg-type]
    points = np.stack([np.atleast_1d(cloud.pc_data[axis]) for axis in "xyz"], 1, dtype=np.float64)
    if len(points) != cloud.metadata.points:
        raise Fault(
            f"it is truncated: it promises {cloud.metadata.points} points and has {len(points)}"
        )
    no_return = np.isnan(points)  # this format's mark for it
    return Shape(points[~no_return.any(1)] if no_return.any() else points)


def _read_array(data: bytes) -> Shape:
    array = np.load(io.BytesIO(data), allow_pickle=False)
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise Fault(
            f"it holds {array.dtype} of shape {list(array.shape)}, not numbers of shape [N, 3]"
        )
    if array.shape[0] in (3, 4, 6) and array.shape[1] > 16:
        raise Fault(f"it has shape {list(array.shape)}; save its transpose, with a point a row")
    return Shape(array[:, :3])


_READERS: dict[str, Callable[[bytes], Shape]] = {
    **{f".{kind}": partial(read_mesh, kind=kind) for kind in ("off", "ply", "obj", "stl")},
    ".pcd": _read_pcd,
    **dict.fromkeys((".xyz", ".pts", ".txt", ".csv", ".tsv", ".asc"), read_columns),
    ".npy": _read_array,
}
SUFFIXES = tuple(_READERS)
