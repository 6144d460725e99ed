"""Writing a result for each of a user's files, over nothing that is already there."""

import hashlib
import itertools
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..files import Shape
from ..storage import atomic_writer

_LONGEST_STEM = 250  # of a name's 255 bytes, leaving room for any result's suffix
_PLY_TYPES = {"uint8": "uchar", "uint16": "ushort", "uint32": "uint", "float64": "double"}


def empty_folder(folder: Path, advice: str = "") -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty: choose another --out{advice}")
    return folder


def unused_name(stem: str, suffix: str = "") -> Path:
    names = (Path(f"{stem}-{n}{suffix}" if n > 1 else stem + suffix) for n in itertools.count(1))
    return next(name for name in names if not name.exists())


def output_paths(files: list[Path], folder: Path) -> dict[Path, Path]:
    """Mirrors the files' own folders and keeps their suffixes, so that no two share a name."""
    places = [Path(os.path.abspath(file)) for file in files]
    root = os.path.commonpath([place.parent for place in places])
    return {
        file: folder / place.parent.relative_to(root) / f"{_shortened(place.name)}.ply"
        for file, place in zip(files, places, strict=True)
    }


def write_ply(
    path: Path,
    shape: Shape,
    of_vertices: Mapping[str, np.ndarray] = {},
    of_faces: Mapping[str, np.ndarray] = {},
) -> None:
    """Binary, with coordinates in double precision, and any columns of unsigned integers."""
    columns = dict(zip("xyz", shape.vertices.T, strict=True), **of_vertices)
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(shape.vertices)}"]
    header += _properties(columns)
    tables = [_rows(list(columns.values()))]
    if shape.faces is not None:
        header += [f"element face {len(shape.faces)}", "property list uchar int vertex_indices"]
        header += _properties(of_faces)
        threes = np.full(len(shape.faces), 3, np.uint8)
        tables.append(_rows([threes, *shape.faces.T.astype(np.int32), *of_faces.values()]))
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_writer(path) as file:
        file.writelines(["\n".join([*header, "end_header\n"]).encode(), *tables])


def _properties(columns: Mapping[str, np.ndarray]) -> list[str]:
    return [f"property {_PLY_TYPES[values.dtype.name]} {name}" for name, values in columns.items()]


def _rows(columns: list[np.ndarray]) -> bytes:
    return np.rec.fromarrays([c.astype(c.dtype.newbyteorder("<")) for c in columns]).tobytes()


def _shortened(name: str) -> str:
    encoded = os.fsencode(name)
    if len(encoded) <= _LONGEST_STEM:
        return name
    return f"{encoded[:230].decode(errors='ignore')}-{hashlib.sha256(encoded).hexdigest()[:16]}"
