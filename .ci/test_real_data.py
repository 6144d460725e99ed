"""Checks on real shapes, scans and files, which live beside the checkout and not in it."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from pipeline.layouts import read_folder
from scipy.spatial import KDTree

import riconv_ext as rx

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared" / "data"
FILES = [path for path in sorted((DATA / "files").iterdir()) if path.suffix not in (".h5", ".seg")]
SCANS = [path for path in sorted((DATA / "scans").iterdir()) if path.name != "pairs.npz"]


def example(script, *arguments):
    return subprocess.check_output(
        [sys.executable, ROOT / "examples" / script, *map(str, arguments)], text=True
    )


@pytest.fixture(scope="module")
def modelnet40(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modelnet40")
    runpy.run_path(str(DATA / "unpack.py"))["main"](DATA / "modelnet40.npz", folder)
    return folder


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_every_shape_file_reads(path):
    points = rx.load_points(path, 500, normalize=True)
    assert points.shape == (500, 3) and points.norm(dim=1).max().item() == pytest.approx(1)


def test_files_read_exactly():
    glued, plain = (
        rx.load_points(DATA / "files" / f"modelnet_bathtub_0002{end}.off", 99)
        for end in ("_glued", "")
    )
    assert torch.equal(glued, plain)
    survey = DATA / "files" / "trimesh_points_agisoft.xyz"
    assert np.array_equal(rx.load_points(survey), np.loadtxt(survey)[:, :3])


def test_users_own_tables_read(tmp_path):
    for count, split in (6, "train"), (1, "test"):
        shutil.copy(DATA / "files" / f"pointnet_layout_{count}.h5", tmp_path / f"{split}.h5")
    shapes = read_folder(tmp_path, 1024)
    assert (len(shapes.train.labels), len(shapes.test.labels)) == (6, 1)


@pytest.mark.parametrize("path", SCANS, ids=lambda path: path.name)
def test_scans_equal_brute_force(path):
    exact = rx.load_points(path)[None]
    distances = rx.knn(exact, exact, 16)[0][0].sqrt()
    assert np.allclose(distances, KDTree(exact[0]).query(exact[0], 16)[0], rtol=1e-12, atol=0)
    points = exact.float()
    indices, other = rx.knn(points, points, 16)[1], points.flip(1) * 1.01
    matches = rx.chamfer_distance(points, other, direction="a_to_b", return_indices=True)[1]
    for first in range(0, points.shape[1], 1999):
        some = slice(first, first + 8)  # too few to pay for an index, so these are scanned
        assert torch.equal(indices[:, some], rx.knn(points[:, some], points, 16)[1])
        assert torch.equal(matches[:, some], rx.knn(points[:, some], other, 1)[1][..., 0])
    assert torch.equal(
        rx.farthest_point_sample(exact, 200), rx.reference.farthest_point_sample(exact, 200)
    )


def test_the_classifier_learns_modelnet40(modelnet40, tmp_path):
    for name in "ply_data_train4.h5", "ply_data_test1.h5":  # 1,651 and 420 shapes
        shutil.copy(modelnet40 / name, tmp_path)
    output = example(
        "classify.py",
        "--data",
        tmp_path,
        "--epochs",
        2,
        "--batch-size",
        16,
        "--out",
        tmp_path / "run",
    )
    upright, rotated = map(float, output.split("overall")[1].split()[:2])
    assert upright > 30 and rotated == pytest.approx(upright, abs=0.3)


def test_the_pretrained_classifier(modelnet40, tmp_path):
    """On every sixteenth test shape, where a score's standard error is up to 4 points."""
    runpy.run_path(str(DATA / "unpack.py"))["main"](DATA / "modelnet10.npz", tmp_path)
    measure = runpy.run_path(str(ROOT / "bench" / "accuracy.py"))["measure"]
    scores = dict(measure(modelnet40, tmp_path, step=16))
    assert scores.pop("voxel shapes whose class changes") == 0 and min(scores.values()) > 78
    for name in "ModelNet40", "300 points", "ModelNet10":
        assert scores[f"{name} as files"] == pytest.approx(scores[name], abs=1)


def test_a_moved_copy_finds_its_original_among_1000(modelnet40, tmp_path):
    for folder in "few", "originals", "copies":
        (tmp_path / folder).mkdir()
    shutil.copy(modelnet40 / "ply_data_test1.h5", tmp_path / "few" / "train.h5")
    shutil.copy(modelnet40 / "ply_data_test1.h5", tmp_path / "few" / "test.h5")
    brief = "--models", "default", "--epochs", 1, "--width", 64, "--grid", 16
    example("embed.py", "--data", tmp_path / "few", *brief, "--out", tmp_path / "run")
    torch.manual_seed(0)
    shapes = read_folder(modelnet40, 1024).test.points[:1000]
    copies = rx.rotations.rotate(shapes[:, torch.randperm(1024)], rx.rotations.random(1000))
    copies = (copies + 3 * torch.randn(1000, 1, 3)) * 10 ** (4 * torch.rand(1000, 1, 1) - 2)
    for number in range(1000):
        np.save(tmp_path / "originals" / f"{number}.npy", shapes[number])
        np.save(tmp_path / "copies" / f"{number}.npy", copies[number])
    search = (
        tmp_path / "copies",
        "--among",
        tmp_path / "originals",
        "--top",
        1,
        "--out",
        tmp_path / "out",
    )
    lines = example(
        "apply.py", "similar", tmp_path / "run" / "default" / "checkpoint.pt", *search
    ).splitlines()
    found = sum(Path(line.split()[0]).stem == Path(line.split()[1]).stem for line in lines)
    print(f"{found} of 1000 found their original first")
    assert len(lines) == 1000 and found >= 990
