import base64
import json
import struct

import numpy as np
import pytest
import trimesh

from riconv_ext.files import read_shape

TRIANGLE = np.float32([[0, 0, 0], [1, 0, 0], [0, 2, 0]])
SURVEY = [412345.678, 5612345.678, 120.5]


def tree():
    """One triangle twice: moved, scaled and rotated through nested nodes, and barely scaled."""
    barely = np.diag([1.000001, 1, 1, 1])
    barely[:3, 3] = 7, 0, 0
    return dict(
        asset=dict(version="2.0"),
        scene=1,
        scenes=[dict(nodes=[4]), dict(nodes=[0, 3])],
        nodes=[
            dict(name="a", translation=SURVEY, children=[1]),
            dict(name="a", rotation=[0, 0, 0.5**0.5, 0.5**0.5], children=[2]),
            dict(translation=[0, 0, 1], scale=[3, 1, 1], mesh=0),
            dict(matrix=barely.T.ravel().tolist(), mesh=0),
            dict(mesh=0),
        ],
        meshes=[dict(primitives=[dict(attributes=dict(POSITION=0))])],
        accessors=[dict(bufferView=0, componentType=5126, count=3, type="VEC3")],
        bufferViews=[dict(buffer=0, byteLength=36)],
        buffers=[dict(byteLength=36)],
    )


def write(folder, kind, tree):
    data = TRIANGLE.tobytes()
    if kind == "glb":
        text = json.dumps(tree).encode().ljust(4096)
        chunks = struct.pack("<I4s", 4096, b"JSON") + text + struct.pack("<I4s", 36, b"BIN") + data
        (folder / "a.glb").write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
        return folder / "a.glb"
    (folder / "my data.bin").write_bytes(data)
    embedded = f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"
    tree["buffers"][0]["uri"] = embedded if kind == "embedded" else "my%20data.bin"
    (folder / "a.gltf").write_text(json.dumps(tree), "utf-8-sig" if kind == "embedded" else "utf-8")
    return folder / "a.gltf"


@pytest.mark.parametrize("kind", ["glb", "embedded", "beside"])
def test_every_node_is_placed(tmp_path, kind):
    shape = read_shape(write(tmp_path, kind, tree()))
    nested = np.add([[0, 0, 1], [0, 3, 1], [-2, 0, 1]], SURVEY)
    expected = [[[7, 0, 0], [8.000001, 0, 0], [7, 2, 0]], nested]
    triangles = sorted(shape.vertices[shape.faces].tolist())
    assert np.abs(np.subtract(triangles, expected)).max() < 1e-9


def test_points_make_a_cloud(tmp_path):
    (points := tree())["meshes"][0]["primitives"][0]["mode"] = 0
    shape = read_shape(write(tmp_path, "glb", dict(points, scene=0)))
    assert shape.faces is None and np.array_equal(shape.vertices, TRIANGLE)


def test_what_cannot_be_read_rightly_is_refused(tmp_path):
    sparse, fan, lost = tree(), tree(), tree()
    sparse["accessors"][0]["sparse"] = dict(count=1)
    fan["meshes"][0]["primitives"][0]["mode"] = 6
    lost["meshes"][0]["primitives"][0]["indices"] = 1
    lost["accessors"].append(
        dict(bufferView=0, byteOffset=12, componentType=5125, count=3, type="SCALAR")
    )
    draco = dict(tree(), extensionsUsed=["KHR_draco_mesh_compression"])
    for cause, each in ("sparse", sparse), ("fans", fan), ("draco", draco), ("not among", lost):
        with pytest.raises(ValueError, match=cause):
            read_shape(write(tmp_path, "glb", each))
    path = write(tmp_path, "beside", tree())
    (tmp_path / "my data.bin").unlink()
    with pytest.raises(ValueError, match=r"a\.gltf.*data\.bin"):
        read_shape(path)


@pytest.mark.parametrize("suffix", ["glb", "gltf"])
def test_a_nested_scene_that_trimesh_wrote(tmp_path, suffix):
    box = trimesh.creation.box([1, 2, 3])
    outer = trimesh.transformations.rotation_matrix(0.7, [1, 2, 3])
    outer[:3, 3] = 5e5, 5.6e6, 300
    inner = trimesh.transformations.compose_matrix(scale=[2, 1, 3], angles=[0.1, 0.2, 0.3])
    scene = trimesh.Scene()
    scene.graph.update("site", matrix=outer)
    scene.add_geometry(box, parent_node_name="site", transform=inner)
    scene.export(tmp_path / f"scene.{suffix}")
    want = trimesh.transform_points(box.vertices, outer @ inner)
    got = read_shape(tmp_path / f"scene.{suffix}").vertices
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-8)
