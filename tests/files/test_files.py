import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from pypcd4 import Encoding, PointCloud

import riconv_ext as rx

POINTS = np.array([[5600000.123, -2.5, 3], [4, 5e-3, 6], [7.25, 8, -9], [0, 1.5, 2]])
ROWS = [[repr(value) for value in row] for row in POINTS.tolist()]


def text(separator=" ", head="", before=(), after=(), newline="\n", rows=ROWS):
    return head + "".join(separator.join([*before, *row, *after]) + newline for row in rows)


def load(tmp_path, name, contents, *args, **kwargs):
    (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return rx.load_points(tmp_path / name, *args, **kwargs).numpy()


@pytest.mark.parametrize(
    "contents",
    [
        *(text(separator) for separator in (" ", "   ", "\t", ",", ", ", ";", "|")),
        *(text(separator).replace(".", ",") for separator in (";", "\t", " ")),
        text(newline="\r\n"),
        text(newline="\r"),
        text("\t\t", before=[""]),
        text(" ", "# exported by my scanner\n"),
        text(" ", "# columns: id x y z\n", before=["7"]),
        text(",", "x,y,z\nm,m,m\n"),
        text(",", "origin,west\nname,x,y,z,note\n", before=["A"], after=[""]).rstrip(),
        text(";", "day;x;y;z\n", before=["DAY"]).replace(".", ",").replace("DAY", "2.5.2024"),
        text(newline=" \n\n"),
        text(",", newline=",\n,,,\n"),
        text().rstrip(),
        text(head="4\n"),
        text(",", "\ufeffX,Y,Z\n"),
        text(" ", "//X Y Z R\n", after=["255"]),
        text(",", "Site survey, 2 May 2024\n\nx,y,z,label\n", after=["wall"]),
        text(",", "id,x,y,z\n", before=["7"]),
        text(",", ",x,y,z\n", before=["7"]),
        text(";", "Name;X (m);Y (m);Z (m)\n", before=["pole"]),
        text(",", "z,y,x\n", rows=[row[::-1] for row in ROWS]),
        text(",", '"x","y","z"\n', rows=[[f'"{value}"' for value in row] for row in ROWS]),
        text(" ", '"x" "y" "z"\n', before=['"7"']),
        text(",", '"id","Points:0","Points:1","Points:2"\n', before=["7"]),
        text(head="# 1 2 3\n") + "# the end\n",
    ],
    ids=repr,
)
def test_text_as_people_save_it(tmp_path, contents):
    assert np.array_equal(load(tmp_path, "cloud.TXT", contents), POINTS)


@given(
    st.lists(st.tuples(*[st.floats(-1e9, 1e9)] * 3), min_size=1, max_size=9),
    st.sampled_from(" \t,;"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_text_loses_no_digit(tmp_path, points, separator, newline):
    contents = text(separator, newline=newline, rows=[map(repr, point) for point in points])
    assert np.array_equal(load(tmp_path, "cloud.xyz", contents), points)


def mesh_file(kind):
    mesh = trimesh.creation.box((1, 2, 4))
    data = (
        mesh.export(file_type="ply", encoding="ascii")
        if kind == "ply_ascii"
        else mesh.export(file_type=kind)
    )
    return f"box.{kind[:3]}", data.encode() if isinstance(data, str) else data


MESHES = ["off", "obj", "ply", "ply_ascii", "stl", "stl_ascii"]


@pytest.mark.parametrize("kind", MESHES)
def test_meshes_are_sampled_by_area_and_reproducibly(tmp_path, kind):
    points = load(tmp_path, *mesh_file(kind), 7000)
    on_face = np.isclose(np.abs(points), [0.5, 1, 2])
    assert on_face.any(1).all() and on_face.mean(0) == pytest.approx(
        [4 / 7, 2 / 7, 1 / 7], abs=0.02
    )
    assert np.array_equal(points, load(tmp_path, *mesh_file(kind), 7000))


@pytest.mark.parametrize("kind", ["off", "obj", "ply_ascii", "stl_ascii"])
def test_text_meshes_saved_on_windows(tmp_path, kind):
    name, data = mesh_file(kind)
    resaved = b"\xef\xbb\xbf" + data.replace(b"\n", b" \r\n\r\n")
    assert np.array_equal(load(tmp_path, name, resaved, 50), load(tmp_path, name, data, 50))


def test_headers_that_trip_readers(tmp_path):
    assert np.array_equal(
        load(tmp_path, "glued.off", text(head="OFF4 1 0\n") + "3 0 1 2\n"), POINTS
    )
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    header = f"ply\nformat ascii 1.0\nelement vertex 4\n{properties}end_header\n"
    assert np.array_equal(load(tmp_path, "survey.ply", text(head=header)), POINTS)


PLY_START = "ply\nformat {} 1.0\nelement vertex {}\n" + "".join(
    f"property float {axis}\n" for axis in "xyz"
)


@pytest.mark.parametrize("kind", ["obj", "off", "ascii", "binary_little_endian"])
@pytest.mark.parametrize(
    ("outline", "area"),
    [([(2, 1), (1, 1), (1, 2), (0, 2), (0, 0), (2, 0)], 3), ([(3, 0), (1, 1), (0, 3), (0, 0)], 3)],
    ids=["L", "dart"],
)
def test_a_concave_face_is_sampled_inside_itself(tmp_path, kind, outline, area):
    size, corners = len(outline), np.insert(np.float32(outline), 1, 7, axis=1)
    rows = [" ".join(map(str, corner)) for corner in corners]
    listed = "\n".join([*rows, " ".join(map(str, [size, *range(size)])), ""]).encode()
    face = "element face 1\nproperty list uchar int vertex_indices\nend_header\n"
    ply = (PLY_START.format(kind, size) + face).encode()
    name, contents = {
        "obj": ("a.obj", "\nv ".join(["", *rows]) + "\nf " + " ".join(map(str, range(-size, 0)))),
        "off": ("a.off", f"OFF\n{size} 1 0\n".encode() + listed),
        "ascii": ("a.ply", ply + listed),
    }.get(
        kind, ("a.ply", ply + corners.tobytes() + bytes([size]) + np.int32(range(size)).tobytes())
    )
    x, _, z = load(tmp_path, name, contents, 4000).T
    assert not ((x > 1) & (z > 1)).any()
    assert ((x < 1) & (z < 1)).mean() == pytest.approx(1 / area, abs=0.03)


def test_a_quoted_field_may_hold_the_separator(tmp_path):
    assert load(tmp_path, "a.csv", 'name,x,y,z\n"tree, big",1,2,3\n').tolist() == [[1, 2, 3]]


def test_obj_as_programs_write_it(tmp_path):
    contents = "mtllib a\\b.mtl\r\n\tv\t0 0 0 1 1 1\r\nv 1 \\\r\n0 0\r\nvn 9 9 9\r\nv 0 1 0 # é\r\n"
    contents += "vt 1 1\r\nl 1 2\r\nf 1//1 2/1/1 \\\r\n3/1"
    points = load(tmp_path, "a.obj", contents.encode("cp1252"), 50)
    assert (points[:, 2] == 0).all() and 0 < points.sum(1).min() < points.sum(1).max() < 1


def test_obj_indices_count_back_from_their_face(tmp_path):
    triangle = "v 0 0 {z}\nv 1 0 {z}\nv 0 1 {z}\nusemtl m{z}\nf -3/1 -2/1 -1/1\n"
    contents = triangle.format(z=0) + triangle.format(z=5)
    assert len(load(tmp_path, "two.obj", contents)) == 6
    assert np.unique(load(tmp_path, "two.obj", contents, 50)[:, 2]).tolist() == [0, 5]


@pytest.mark.parametrize("encoding", [Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED])
def test_pcd(tmp_path, encoding):
    with_gap = np.vstack([np.tile(POINTS, (9, 1)), [np.nan] * 3])
    PointCloud.from_points(with_gap, tuple("xyz"), [np.float64] * 3).save(
        tmp_path / "scan.pcd", encoding
    )
    data = (tmp_path / "scan.pcd").read_bytes()
    assert np.array_equal(load(tmp_path, "scan.pcd", data), with_gap[:-1])
    with pytest.raises(ValueError, match=r"cut\.pcd.*truncated"):
        load(tmp_path, "cut.pcd", data[:-24])


def test_counts_and_normalising(tmp_path):
    cloud = 5e6 + np.random.default_rng(0).random((50, 3))
    np.save(path := tmp_path / "cloud.npy", np.hstack([cloud, cloud]))
    assert rx.load_points(path).dtype == torch.float64 and np.array_equal(
        rx.load_points(path, 50), cloud
    )
    assert [len(rx.load_points(path, count).unique(dim=0)) for count in (20, 70)] == [20, 50]
    unit, offsets = rx.load_points(path, normalize=True), cloud - cloud.mean(0)
    assert unit.dtype == torch.float32
    assert np.allclose(unit, offsets / np.linalg.norm(offsets, axis=1).max(), atol=1e-6)
    some = rx.load_points(path, 20)
    np.save(path, cloud[::-1])
    assert torch.equal(rx.load_points(path, 20), some.flip(0))


@pytest.mark.parametrize("kind", [kind for kind in MESHES if kind != "obj"])  # OBJ has no count
@pytest.mark.parametrize("fraction", [0.3, 0.6, 0.95])
def test_truncated_meshes(tmp_path, kind, fraction):
    name, data = mesh_file(kind)
    with pytest.raises(ValueError, match=rf"{name}.*(truncated|header)"):
        load(tmp_path, name, data[: int(fraction * len(data))])


@pytest.mark.parametrize("suffix", rx.files.SUFFIXES)
@pytest.mark.parametrize(
    "contents", [b"", b"\n", b"<html>404</html>", bytes(range(256))], ids=range(4)
)
def test_empty_and_wrong_files(tmp_path, suffix, contents):
    with pytest.raises(ValueError, match=f"cannot read .*bad{suffix}: (it|no line) "):
        load(tmp_path, f"bad{suffix}", contents)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.pts", text(head="9\n"), "promises 9 points and has 4"),
        ("a.xyz", text(after=["1"]) + "1 2 3.", "last line stops short"),
        ("a.xyz", text() + "1 two 3\n", "line 5"),
        ("a.csv", "1,,3\n" + text(","), "line 1"),
        ("a.csv", "x,y,z,name\nn/a,,3,a\n" + text(",", after=["b"]), "line 2"),
        ("a.csv", "n/a,2,3,a\n" + text(",", after=["b"]), "line 1"),
        ("a.txt", "1,250\t2\t3\n4\t12,000\t6\n", "thousands or decimals"),
        ("a.csv", text(",") + "#DIV/0!,2,3\n", "line 5"),
        ("a.txt", text(head="Point ID X Y Z\n", before=["7"]), "5 words, but line 2 has 4"),
        ("a.txt", text(head="Point ID X Y Z I\n", before=["7"], after=["1"]), "6 words"),
        ("a.xyz", text() + "1 nan 3\n", "point 5"),
        ("a.csv", "".join(f"{i},0.5,2,3\n" for i in range(9)), "header line"),
        ("a.xyz", text().encode("utf-16"), "not UTF-8"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 9\n", "not among its 3"),
        ("a.csv", "name,x,y,z\n#1,1,2,3\nA,4,5,6\n", "line 2 may be a comment or a point"),
        ("a.csv", "0,1,2\n0.5,1.5,2.5\n", "may number the columns"),
        ("a.pts", "1\n1 2 3\n4 5 6\n", "(?<!truncated: )it promises 1 points and has 2"),
        ("a.ply", f"{PLY_START.format('ascii', 1)}end_header\n1 2 3\n4 5 6\n", "more data"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 /2 3\nf 1 2 3\n", "truncated"),
        ("a.csv", "id,x,y,z\nA,1,2,3\nB,4,5,6\nTotal,5,7,9\n\n", "summary"),
        ("a.tsv", "5 600 000,5\t412 345,5\t3,5\n", "may mark thousands"),
        ("a.tsv", "2,5\t1 412,5\t3,5\n", "may mark thousands"),
        ("a.txt", "1\xa0412,5 2,5 3,5\n", "may mark thousands"),
        ("a.csv", "1,5;2,5;3,5\n1.250;2,5;3\n", "line 2 .*'1.250;2,5;3'"),
        ("a.step", "solid", "suffix"),
    ],
)
def test_the_message_names_the_file_and_the_cause(tmp_path, name, contents, cause):
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        load(tmp_path, name, contents)
