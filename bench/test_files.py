"""`load_points`, beside a bare call to the library that parses each format, which is its floor."""

from functools import partial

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


# The library's name, its reader, and a writer.
CLOUDS = {
    "cloud.xyz": ("NumPy", np.loadtxt, partial(np.savetxt, fmt="%.6f")),
    "cloud.csv": (
        "NumPy",
        partial(np.loadtxt, delimiter=",", skiprows=1),
        partial(np.savetxt, fmt="%.6f", delimiter=",", header="x,y,z", comments=""),
    ),
    "cloud.npy": ("NumPy", lambda path: np.load(path).astype(np.float64), np.save),
    "text.pcd": ("pypcd4", _read_pcd, partial(_write_pcd, Encoding.ASCII)),
    "binary.pcd": ("pypcd4", _read_pcd, partial(_write_pcd, Encoding.BINARY)),
}


@pytest.mark.parametrize("name", CLOUDS)
def test_clouds(race, data, tmp_path, contender, name):
    (library, read, write), points = CLOUDS[name], data.floor(100_000)[0].cpu().numpy()
    write(tmp_path / name, points)
    contender, read = ("ours", rx.load_points) if contender == "ours" else (library, read)
    found = race("files", f"{name}, 100,000 points", contender, partial(read, tmp_path / name))
    assert np.allclose(found, points, atol=1e-5)


@pytest.mark.parametrize("name", ["mesh.off", "mesh.obj", "text.ply", "binary.ply", "binary.stl"])
def test_meshes(race, tmp_path, contender, name):
    path, options = tmp_path / name, dict(encoding="ascii") if name == "text.ply" else {}
    trimesh.creation.icosphere(6).export(path, **options)

    def by_trimesh():
        return trimesh.load(path, process=False).sample(1024)

    read = partial(rx.load_points, path, 1024) if contender == "ours" else by_trimesh
    contender = "ours" if contender == "ours" else "trimesh"
    found = race("files", f"{name}, 81,920 faces to 1,024 points", contender, read)
    assert np.allclose(np.linalg.norm(found, axis=1), 1, atol=1e-3)
