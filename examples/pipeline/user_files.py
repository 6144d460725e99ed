"""Reading a user's many files, of which some may be bad, and writing a result for each."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from riconv_ext.checkpoint import atomic_writer
from riconv_ext.files import SUFFIXES, Shape, read_shape
from riconv_ext.folders import shape_files, visible_files


class Loaded(NamedTuple):
    path: Path
    shape: Shape
    sample: np.ndarray  # [count, 3], in the file's coordinates


class Reader:
    """Reports and skips each file that cannot be read."""

    def __init__(self, count: int) -> None:
        self.count, self.skipped = count, set[Path]()

    def __call__(self, paths: Iterable[Path]) -> Iterator[Loaded]:
        for path in paths:
            if path in self.skipped:
                continue
            try:
                shape = read_shape(path)
                if not np.ptp(shape.vertices, axis=0).any():
                    raise ValueError(f"{path} is a single point, and has no shape")
            except (ValueError, OSError) as error:
                print(f"skipped: {error}", file=sys.stderr)
                self.skipped.add(path)
            else:
                yield Loaded(path, shape, shape.sample(self.count))


def expand(paths: Iterable[Path]) -> list[Path]:
    """The files, and the shape files below the folders, each once."""
    found: dict[Path, Path] = {}
    for path in paths:
        files = shape_files(visible_files(path)) if path.is_dir() else [path]
        if not files:
            raise ValueError(f"{path} holds no shape files ({', '.join(SUFFIXES)})")
        found |= {file.resolve(): file for file in files}
    return list(found.values())


def output_paths(files: list[Path], folder: Path) -> dict[Path, Path]:
    """Mirrors the files' own folders and keeps their suffixes, so that no two share a name."""
    places = [Path(os.path.abspath(file)) for file in files]
    root = os.path.commonpath([place.parent for place in places])
    return {
        file: folder / f"{place.relative_to(root)}.ply"
        for file, place in zip(files, places, strict=True)
    }


def write_ply(path: Path, shape: Shape, **bytes_per_vertex: np.ndarray) -> None:
    """With coordinates in double precision, which trimesh's writer would drop."""
    vertices = np.rec.fromarrays(
        [*shape.vertices.T, *bytes_per_vertex.values()],
        [*((axis, "<f8") for axis in "xyz"), *((name, "u1") for name in bytes_per_vertex)],
    )
    faces = np.empty(
        0 if shape.faces is None else len(shape.faces), [("n", "u1"), ("corners", "<i4", 3)]
    )
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    header += [f"property double {axis}" for axis in "xyz"]
    header += [f"property uchar {name}" for name in bytes_per_vertex]
    if shape.faces is not None:
        faces["n"], faces["corners"] = 3, shape.faces
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_writer(path) as file:
        file.write(
            "\n".join([*header, "end_header\n"]).encode() + vertices.tobytes() + faces.tobytes()
        )
