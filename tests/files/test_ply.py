"""PLY and OFF, written here from their specifications."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riconv_ext.files import read_shape

ENCODINGS = {"ascii": None, "binary_little_endian": "<", "binary_big_endian": ">"}
CODES = dict(uchar="B", uint8="B", ushort="H", int="i", uint32="I", float="f", double="d")
XYZ = ["double x", "double y", "double z"]
CORNERS = ["list uchar int vertex_indices"]
HOUSE = [[412345.125, 0, 0], [412347.125, 0, 0], [412347.125, 2, 0], [412345.125, 2, 0]]
HOUSE += [[412346.125, 3, 0]]


def ply(encoding, *elements, remark=b"", newline=b"\n"):
    header, body = [b"ply", f"format {encoding} 1.0".encode(), b"comment " + remark], b""
    for name, properties, rows in elements:
        header += [f"element {name} {len(rows)}".encode()]
        header += [f"property {each}".encode() for each in properties]
        for row in rows:
            codes, values = "", []
            for (*types, _), value in zip(map(str.split, properties), row, strict=True):
                is_list = types[0] == "list"
                codes += (
                    CODES[types[1]] + CODES[types[2]] * len(value) if is_list else CODES[types[0]]
                )
                values += [len(value), *value] if is_list else [value]
            order = ENCODINGS[encoding]
            text = " ".join(map(repr, values)).encode() + newline
            body += struct.pack(order + codes, *values) if order else text
    return newline.join([*header, b"end_header", body])


def off(vertices, faces, start="OFF\n", after=""):
    rows = [*vertices, *([len(face), *face] for face in faces)]
    body = "".join(" ".join(map(repr, row)) + after + "\n" for row in rows)
    return f"{start}{len(vertices)} {len(faces)} 0\n{body}".encode("cp1252")


def mesh(kind, vertices, faces):
    if kind == "off":
        return "a.off", off(vertices, faces)
    return "a.ply", ply(kind, ("vertex", XYZ, vertices), ("face", CORNERS, [[f] for f in faces]))


def read(tmp_path, name, data, **options):
    (tmp_path / name).write_bytes(data)
    return read_shape(tmp_path / name, **options)


def areas_of_polygons(shape):
    a, b, c = shape.vertices[shape.faces.T]
    polygons = np.arange(len(a)) if shape.polygon_of_face is None else shape.polygon_of_face
    return np.bincount(polygons, np.cross(b - a, c - a)[:, 2] / 2).tolist()


@pytest.mark.parametrize("kind", [*ENCODINGS, "off"])
@given(
    st.lists(st.sampled_from([((3, 2, 4), 1), ((0, 1, 2, 3), 4), ((0, 1, 2, 4, 3), 5)]), min_size=1)
)
def test_faces_of_mixed_sizes_keep_their_areas_and_numbers(tmp_path, kind, faces):
    shape = read(tmp_path, *mesh(kind, HOUSE, [corners for corners, _ in faces]))
    assert shape.vertices.tolist() == HOUSE
    assert areas_of_polygons(shape) == [area for _, area in faces]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("place", [0, 2, 3])
@pytest.mark.parametrize("lengths", [[2] * 5, [0, 3, 1, 1, 0]])
def test_lists_and_other_elements_anywhere(tmp_path, encoding, place, lengths):
    vertex = [*XYZ[:place], "list ushort float views", *XYZ[place:]]
    vertices = [[*p[:place], [0.5] * n, *p[place:]] for p, n in zip(HOUSE, lengths, strict=True)]
    face = ["uchar flag", "list uchar float texcoord", "list uint8 uint32 vertex_index"]
    data = ply(
        encoding,
        ("camera", ["float x", "list int int seen"], [[1.0, [7, 8]]]),
        ("face", face, [[9, [0.5] * 8, [0, 1, 2, 3]], [9, [], [3, 2, 4]]]),
        ("vertex", vertex, vertices),
        ("edge", ["int a", "int b"], [[0, 1]]),
        remark="Müller's end_header".encode("cp1252"),
        newline=b"\r\n",
    )
    shape = read(tmp_path, "a.ply", data)
    assert (shape.vertices.tolist(), areas_of_polygons(shape)) == (HOUSE, [4, 1])


@pytest.mark.parametrize("kind", [*ENCODINGS, "off"])
def test_holes_go_with_the_faces_that_touch_them(tmp_path, kind):
    vertices = [[float("nan")] * 3, *HOUSE, [1, 2, float("nan")]]
    assert read(tmp_path, *mesh(kind, vertices, [])).vertices.tolist() == HOUSE
    shape = read(tmp_path, *mesh(kind, vertices, [[0, 1, 2], [1, 2, 3, 4], [6, 1, 2], [4, 3, 5]]))
    assert (shape.vertices.tolist(), areas_of_polygons(shape)) == (HOUSE, [0, 4, 0, 1])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_fields_are_found_by_name(tmp_path, encoding):
    fields = ["float nx", "double Z", "double Y", "double X"]
    data = ply(encoding, ("vertex", fields, [[1.0, *point[::-1]] for point in HOUSE]))
    assert read(tmp_path, "a.ply", data).vertices.tolist() == HOUSE
    data = data.replace(b"double Z", b"double depth")
    with pytest.raises(ValueError, match="nx, depth, y, x, and it is not clear"):
        read(tmp_path, "a.ply", data)
    assert read(tmp_path, "a.ply", data, columns=["X", "Y", "depth"]).vertices.tolist() == HOUSE


@pytest.mark.parametrize("kind", [*ENCODINGS, "off"])
def test_every_cut_is_refused(tmp_path, kind):
    name, data = mesh(kind, HOUSE, [[3, 2, 4], [0, 1, 2, 3], [3, 2, 4]])
    for size in range(len(data) - 1):
        with pytest.raises(ValueError, match=r"empty|header|truncated"):
            read(tmp_path, name, data[:size])


@pytest.mark.parametrize("kind", [*ENCODINGS, "off"])
@pytest.mark.parametrize("corner", [-1, 5])
def test_a_corner_must_be_a_vertex(tmp_path, kind, corner):
    with pytest.raises(ValueError, match="not among its 5"):
        read(tmp_path, *mesh(kind, HOUSE, [[0, 1, corner]]))


@pytest.mark.parametrize(
    ("start", "after"),
    [("", ""), ("off ", ""), ("# Müller\nCNOFF # é\n\n", " 0.5 0.5 1"), ("STOFF\n", " 1 1 # a")],
)
def test_the_kinds_of_off(tmp_path, start, after):
    shape = read(tmp_path, "a.off", off(HOUSE, [[0, 1, 2, 3], [3, 2, 4]], start, after))
    assert (shape.vertices.tolist(), areas_of_polygons(shape)) == (HOUSE, [4, 1])


@pytest.mark.parametrize("start", ["4OFF\n", "nOFF\n4\n", "nOFF 4 ", "OFF BINARY\n"])
def test_other_dimensions_are_not_taken_for_three(tmp_path, start):
    with pytest.raises(ValueError, match="text OFF in three dimensions"):
        read(tmp_path, "a.off", off(HOUSE, [], start, " 2"))
