"""`load_points`, beside a bare call to a library that parses each format, which is its floor.

`-m huge` reads ten million points.
"""

from functools import partial

import laspy
import numpy as np
import pytest
import trimesh
from pypcd4 import Encoding, PointCloud

import riconv_ext as rx

pytestmark = pytest.mark.parametrize("contender", ["ours", "library"])


def _read_pcd(path):
    return PointCloud.from_path(path).numpy().astype(np.float64)


def _write_pcd(encoding, path, points):
    PointCloud.from_xyz_points(points).save(path, encoding)


def _write_text(header, path, points, prefix=""):
    np.savetxt(
        path, points, f"{prefix}%.6f %.6f %.6f", header=header.format(len(points)), comments=""
    )


def _write_las(path, points):
    las = laspy.create(point_format=0)
    las.header.scales = [1e-5] * 3
    las.x, las.y, las.z = points.T.astype(np.float64)
    las.write(path)


def _write_by_trimesh(path, points):
    trimesh.PointCloud(points).export(path)


def _read_by_trimesh(path):
    return next(iter(trimesh.load_scene(path, process=False).geometry.values())).vertices


def _read_kitti(path):
    return np.fromfile(path, np.float32).reshape(-1, 4)[:, :3].astype(np.float64)


_PLY = "ply\nformat ascii 1.0\nelement vertex {}\n"
_PLY += "property float x\nproperty float y\nproperty float z\nend_header"
# The library's name, its reader, and a writer.
CLOUDS = {
    "cloud.xyz": ("NumPy", np.loadtxt, partial(_write_text, "")),
    "cloud.csv": (
        "NumPy",
        partial(np.loadtxt, delimiter=",", skiprows=1),
        partial(np.savetxt, fmt="%.6f", delimiter=",", header="x,y,z", comments=""),
    ),
    "cloud.off": ("NumPy", partial(np.loadtxt, skiprows=2), partial(_write_text, "OFF\n{} 0 0")),
    "cloud.obj": (
        "NumPy",
        partial(np.loadtxt, usecols=(1, 2, 3)),
        partial(_write_text, "", prefix="v "),
    ),
    "cloud.npy": ("NumPy", lambda path: np.load(path).astype(np.float64), np.save),
    "cloud.bin": (
        "NumPy",
        _read_kitti,
        lambda path, points: np.insert(points, 3, 0, 1).tofile(path),
    ),
    "text.ply": ("NumPy", partial(np.loadtxt, skiprows=7), partial(_write_text, _PLY)),
    "binary.ply": ("trimesh", _read_by_trimesh, _write_by_trimesh),
    "cloud.glb": ("trimesh", _read_by_trimesh, _write_by_trimesh),
    "text.pcd": ("pypcd4", _read_pcd, partial(_write_pcd, Encoding.ASCII)),
    "binary.pcd": ("pypcd4", _read_pcd, partial(_write_pcd, Encoding.BINARY)),
    "cloud.las": ("laspy", lambda path: laspy.read(path).xyz, _write_las),
    "cloud.laz": ("laspy", lambda path: laspy.read(path).xyz, _write_las),
}


@pytest.mark.parametrize("name", CLOUDS)
@pytest.mark.parametrize("size", [100_000, pytest.param(10_000_000, marks=pytest.mark.huge)])
def test_clouds(measure, data, tmp_path, contender, name, size):
    (library, read, write), points = CLOUDS[name], 10 * data.floor(size)[0].cpu().numpy()
    write(tmp_path / name, points)
    contender, read = ("ours", rx.load_points) if contender == "ours" else (library, read)
    found = measure("files", f"{name}, {size:,} points", contender, partial(read, tmp_path / name))
    (tmp_path / name).unlink()
    assert np.allclose(found, points, atol=1e-4)


@pytest.mark.parametrize("name", ["mesh.off", "mesh.obj", "text.ply", "binary.ply", "binary.stl"])
def test_meshes(measure, tmp_path, contender, name):
    path, options = tmp_path / name, dict(encoding="ascii") if name == "text.ply" else {}
    trimesh.creation.icosphere(6).export(path, **options)

    def by_trimesh():
        return trimesh.load(path, process=False).sample(1024)

    read = partial(rx.load_points, path, 1024) if contender == "ours" else by_trimesh
    contender = "ours" if contender == "ours" else "trimesh"
    found = measure("files", f"{name}, 81,920 faces to 1,024 points", contender, read)
    assert np.allclose(np.linalg.norm(found, axis=1), 1, atol=1e-3)
