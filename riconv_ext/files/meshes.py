"""OFF, PLY, OBJ and STL through trimesh, which would quietly read the first half of a text file."""

import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .polygons import triangulate
from .shape import Fault, Shape

_OPTIONS: dict[str, Any] = dict(
    process=False, skip_materials=True, maintain_order=True, fix_texture=False
)
_OFF_HEADER = re.compile(r"OFF\s*(\d+) (\d+).*\n")


def read_mesh(data: bytes, kind: str) -> Shape:
    import trimesh

    data = data.removeprefix(b"\xef\xbb\xbf")
    if text := _as_text(data, kind):
        _check_whole(text, kind)
        if kind == "obj":
            text = _geometry_of_obj(text)
        elif kind == "ply":  # "float" would round away digits that the text has
            text = re.sub(r"property float(?:32)? ([xyz])\n", r"property double \1\n", text)
        data = text.encode()
    try:
        scene = trimesh.load_scene(io.BytesIO(data), file_type=kind, **_OPTIONS)
    except (IndexError, ValueError) as error:
        if kind == "obj" and isinstance(error, IndexError):
            raise Fault("a face refers to a vertex that it lacks; OBJ counts from 1") from error
        if "unexpected length" in str(error):
            raise Fault(
                "it is truncated, or has bytes after its data, or mixes faces of different sizes, "
                "which only a text PLY may"
            ) from error
        raise
    vertices, faces, count = [np.empty((0, 3))], [np.empty((0, 3), np.int64)], 0
    for body in scene.geometry.values():
        if len(getattr(body, "faces", ())):
            faces.append(body.faces + count)
        vertices.append(body.vertices)
        count += len(body.vertices)
    shape = Shape(np.concatenate(vertices), np.concatenate(faces))
    if kind == "stl" or not shape.has_sound_faces():
        return shape
    clipped = triangulate(shape.vertices, _polygons(kind, text or "", body, len(faces[-1])))
    return shape if clipped is None else Shape(shape.vertices, clipped)


def _polygons(kind: str, text: str, mesh: Any, triangles: int) -> Iterable[Sequence[int]]:
    """The file's own faces, or none if they are those triangles already."""
    if kind == "ply":
        element = mesh.metadata["_ply_raw"]["face"]
        if element["length"] == triangles:
            return []
        lists = element["data"][
            next(name for name in element["properties"] if "vertex_ind" in name)
        ]
        return lists if text else lists["f1"]  # binary lists come with their counts
    if kind == "obj":
        lines = re.findall(r"\nf (.*)", text) if text.count("\nf ") != triangles else []
        return [[int(index) - 1 for index in line.split()] for line in lines]
    header = _OFF_HEADER.search(text)
    if not header or int(header[2]) == triangles:
        return []
    rows = map(str.split, text[header.end() :].splitlines()[int(header[1]) :][: int(header[2])])
    return [[int(index) for index in row[1 : 1 + int(row[0])]] for row in rows]


def _as_text(data: bytes, kind: str) -> str | None:
    """A text file's lines, less blank ones and comments. None for a binary file."""
    if b"\0" in data or (kind == "ply" and not re.search(rb"format\s+ascii", data[:1024])):
        if kind in ("off", "obj"):
            raise Fault("it is not UTF-8 text")
        if kind == "stl" and len(data) != 84 + 50 * int.from_bytes(data[80:84], "little"):
            raise Fault("it is truncated, or is not an STL file: its size and its header disagree")
        return None
    lines = re.sub(r"#[^\r\n]*", "", data.decode("utf-8", "replace")).splitlines()
    return "\n".join([*filter(None, map(" ".join, map(str.split, lines))), ""])


def _geometry_of_obj(text: str) -> str:
    """Vertices and faces alone, with absolute indices.

    trimesh would repeat the vertices for each material, and count negative indices from the end of
    the file and not from the face.
    """
    text = "\n" + text.replace(" \\\n", " ").replace("\\\n", " ")
    vertices = "".join(re.findall(r"\nv(?: \S+){1,3}", text))
    faces = re.sub(r"/\S*", "", "".join(re.findall(r"\nf .*", text)))
    if not re.search(r" (?![1-9]\d*(?:\s|$))", faces):  # every index is already a positive number
        return f"{vertices}{faces}\n"
    absolute, count = [], 0
    for line in text.splitlines():
        count += line.startswith("v ")
        if line.startswith("f "):
            corners = (int(corner.partition("/")[0]) for corner in line.split()[1:])
            absolute.append(" ".join(["f", *(str(i if i > 0 else count + 1 + i) for i in corners)]))
    return "\n".join([vertices, *absolute, ""])


def _check_whole(text: str, kind: str) -> None:
    last = text[text.rfind("\n", 0, -1) + 1 :].split()
    if kind == "stl" and last[0].lower() != "endsolid":
        raise Fault('it is truncated, or is not an STL file: it does not end with "endsolid"')
    if kind == "obj" and last[0] in ("v", "f") and len(last) < 4:
        raise Fault("it is truncated: its last line stops short")
    if kind == "off" and (header := _OFF_HEADER.search(text)):
        promised, has_faces = int(header[1]) + int(header[2]), int(header[2]) > 0
    elif kind == "ply" and (header := re.search(r"(?s)ply\n.*?end_header\n", text)):
        elements = re.findall(r"(?m)^element (\w+) ([1-9]\d*)", header[0])
        promised = sum(int(count) for _, count in elements)
        has_faces = bool(elements) and elements[-1][0] == "face"
    elif kind in ("off", "ply"):
        raise Fault(f"it does not start with a whole {kind.upper()} header")
    else:
        return
    if (found := text.count("\n", header.end())) < promised:
        raise Fault(f"it is truncated: its header promises {promised} lines and it has {found}")
    if kind == "ply" and found > promised:
        raise Fault(f"its header promises only {promised} lines and it has {found}")
    if has_faces and len(last) <= int(last[0]):
        raise Fault("it is truncated: its last face stops short")
