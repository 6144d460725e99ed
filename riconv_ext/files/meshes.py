"""OFF, OBJ and binary STL, which are tables to NumPy, and text STL and glTF through trimesh."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import torch

from .axes import Columns
from .polygons import checked_corners, triangulate
from .shape import Fault, Shape
from .text import read_points, read_ragged, text_rows

# ModelNet glues the counts to the keyword. A prefix announces values after x, y and z.
_OFF_HEADER = re.compile(r"(?i)\s*(?:[STCN]*OFF\s*)?(\d+)\s+(\d+)(?:\s+\d+)?\s*")


def read_off(path: Path, _: Columns) -> Shape:
    rows = text_rows(path.read_bytes())
    first = next(rows, "")
    if not (
        header := _OFF_HEADER.fullmatch(first) or _OFF_HEADER.fullmatch(first + next(rows, ""))
    ):
        raise Fault("it does not start with the whole header of a text OFF in three dimensions")
    vertices = read_points(rows, int(header[1]), (0, 1, 2))
    values, starts, ends = read_ragged(rows, int(header[2]))
    sizes = values[starts].astype(np.int64)
    if (starts + sizes >= ends).any():
        raise Fault("it is truncated: a face stops short")
    return triangulate(vertices, values, starts + 1, sizes)


def read_obj(path: Path, _: Columns) -> Shape:
    data = path.read_bytes()
    data = re.sub(rb"\\\r?\n", b" ", data) if b"\\" in data else data  # continued lines
    faces, vertices_above = [], []

    def vertex_rows() -> Iterator[str]:
        count = 0
        for row in map(str.lstrip, text_rows(data)):
            if (keyword := row[:2]) in ("v ", "v\t"):
                count += 1
                yield row
            elif keyword in ("f ", "f\t"):
                faces.append(row[2:])
                vertices_above.append(count)

    vertices = read_points(vertex_rows(), None, (1, 2, 3))
    corners = re.sub(r"/(?<=\d/)\S*", "", "".join(faces))  # less their textures and normals
    indices, starts, ends = read_ragged(corners.split("\n"), len(faces))
    if faces and ends[-1] - starts[-1] < 3:
        raise Fault("it is truncated: its last face stops short")
    from_end = np.repeat(vertices_above, ends - starts) + indices
    return triangulate(
        vertices, np.where(indices < 0, from_end, indices - 1), starts, ends - starts
    )


def read_stl(path: Path, _: Columns) -> Shape:
    data = path.read_bytes()
    if len(data) == 84 + 50 * int.from_bytes(data[80:84], "little"):
        corners = np.frombuffer(data, "3<f4, 9<f4, <u2", offset=84)["f1"].astype(np.float64)
        return Shape(corners.reshape(-1, 3), np.arange(3 * len(corners)).reshape(-1, 3))
    if b"\0" in data or b"endsolid" not in data.rstrip()[-1024:].splitlines()[-1].lower():
        raise Fault('it is truncated, or is no STL: no size or "endsolid" marks its end')
    return _read_scene("".join(text_rows(data)).encode(), "stl", {})


def read_gltf(path: Path, _: Columns) -> Shape:
    from trimesh.resolvers import FilePathResolver

    data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    is_binary = data.startswith(b"glTF")
    tree = json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")] if is_binary else data)
    if unread := _unread_by_trimesh(tree):
        raise Fault(f"its geometry uses {unread[0]}, which is not read: export it without")
    names = [each["uri"] for each in tree.get("buffers", []) if ":" not in each.get("uri", ":")]
    buffers = {name: FilePathResolver(str(path)).get(unquote(name)) for name in names}
    return _read_scene(data, "glb" if is_binary else "gltf", buffers)


def _read_scene(data: bytes, kind: str, buffers: dict[str, bytes]) -> Shape:
    """All its bodies as one, each where its nodes put it."""
    import trimesh

    scene = trimesh.load_scene(io.BytesIO(data), kind, buffers, process=False, skip_materials=True)
    scene.graph.repair_rigid = None  # or it rounds transforms to the nearest rotation
    placed = [scene.graph[node] for node in scene.graph.nodes_geometry]
    order = {name: place for place, name in enumerate(scene.geometry)}
    vertices, faces, count = [], [np.empty((0, 3), np.int64)], 0
    for matrix, name in sorted(placed, key=lambda pair: order[pair[1]]):
        body = scene.geometry[name]
        points = np.asarray(body.vertices)
        if not np.array_equal(matrix, np.eye(4)):
            moves = torch.tensor(matrix)  # NumPy is slow on rows of three
            points = moves[:3, 3].addmm(torch.from_numpy(points), moves[:3, :3].T).numpy()
        vertices.append(points)
        faces.append(
            checked_corners(np.asarray(getattr(body, "faces", faces[0])), len(points)) + count
        )
        count += len(points)
    joined = vertices[0] if len(vertices) == 1 else np.concatenate([np.empty((0, 3)), *vertices])
    return Shape(joined, np.concatenate(faces))


def _unread_by_trimesh(tree: dict) -> list[str]:
    """It would give zeros for these, or leave them out."""
    used = tree.get("extensionsUsed", [])
    found = [name for name in used if re.search("(draco_mesh|meshopt)_compr|gpu_instancing", name)]
    for part in (part for mesh in tree.get("meshes", []) for part in mesh["primitives"]):
        positions = tree["accessors"][part["attributes"]["POSITION"]]
        found += [f"{kind} positions" for kind in ("sparse", "normalized") if positions.get(kind)]
        found += ["triangle fans"] * (part.get("mode") == 6)
    return found
