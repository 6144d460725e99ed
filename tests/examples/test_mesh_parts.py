"""From labelled meshes, through training, to labels on a user's mesh."""

import numpy as np
import pytest
import trimesh
from commands import run_example
from trimesh import creation
from trimesh.transformations import random_rotation_matrix

import riconv_ext as rx
from riconv_ext.commands import main


def lamp(rng):
    """A wide base with 8 vertices, a pole, and a globe with 642; and their faces' labels."""
    width, height, radius = rng.uniform([1.2, 1.2, 0.3], [1.8, 2.0, 0.5])
    pieces = [
        creation.box([width, width * rng.uniform(0.7, 1), 0.15]),
        creation.cylinder(0.1, height, sections=8).apply_translation([0, 0, height / 2 + 0.08]),
        creation.icosphere(3, radius).apply_translation([0, 0, height + radius]),
    ]
    mesh = trimesh.util.concatenate(pieces).apply_transform(random_rotation_matrix(rng.random(3)))
    labels = np.repeat([4, 5, 6], [len(piece.faces) for piece in pieces])
    return mesh.apply_scale(10 ** rng.uniform(-1, 3)), labels


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("lamps"), np.random.default_rng(0)
    for split, count in ("train", 16), ("test", 6):
        (shapes := folder / "data" / "lamp" / split).mkdir(parents=True)
        for number in range(count):
            mesh, labels = lamp(rng)
            mesh.export(shapes / f"{number}.off")
            np.savetxt(shapes / f"{number}.seg", labels, "%d")
    brief = "--epochs", 10, "--points", 256, "--batch-size", 4, "--score-every", 10
    run_example("segment.py", "--data", folder / "data", *brief, "--out", folder / "run")
    return folder


def mean_iou(found, true, areas):
    both, either = (
        [areas[combine(found == part, true == part)].sum() for part in (4, 5, 6)]
        for combine in (np.logical_and, np.logical_or)
    )
    return 100 * np.divide(both, either).mean()


def test_its_own_test_and_the_command_agree_by_area(folder, tmp_path):
    checkpoint, shapes = folder / "run" / "checkpoint.pt", folder / "data" / "lamp" / "test"
    main(["segment", str(checkpoint), str(shapes), "--out", str(tmp_path / "samples")])
    main(["segment", str(checkpoint), str(shapes), "--out", str(tmp_path / "mesh"), "--on-mesh"])
    on_samples, on_faces = [], []
    for path in shapes.glob("*.off"):
        mesh, true = trimesh.load(path, process=False), np.loadtxt(path.with_suffix(".seg"))
        faces = np.loadtxt(tmp_path / "mesh" / f"{path.name}.fseg")
        on_faces.append(mean_iou(faces, true, mesh.area_faces))

        written = trimesh.load(tmp_path / "mesh" / f"{path.name}.ply", process=False)
        assert np.array_equal(written.vertices, mesh.vertices)
        assert np.array_equal(written.faces, mesh.faces)
        assert np.array_equal(parts_in(written, "face") + 4, faces)
        vertices = np.loadtxt(tmp_path / "mesh" / f"{path.name}.vseg")
        assert np.array_equal(parts_in(written, "vertex") + 4, vertices)

        samples = trimesh.load(tmp_path / "samples" / f"{path.name}.ply")
        points, triangles = rx.files.read_shape(path).sample_faces(20_000)
        assert np.array_equal(samples.vertices, points)
        found = parts_in(samples, "vertex") + 4
        on_samples.append(mean_iou(found, true[triangles], np.ones(len(found))))
    own = rx.load_checkpoint(checkpoint)[1]["history"][-1]["class mIoU"]
    print(f"mIoU: own {own:.1f}, samples {np.mean(on_samples):.1f}, faces {np.mean(on_faces):.1f}")
    assert min(own, np.mean(on_samples), np.mean(on_faces)) > 85


def parts_in(loaded, element):
    return loaded.metadata["_ply_raw"][element]["data"]["part"]


def test_fine_tuning_keeps_all_but_the_last_layer(folder, tmp_path):
    checkpoint = folder / "run" / "checkpoint.pt"
    brief = "--data", folder / "data", "--epochs", 1, "--points", 256
    run_example("segment.py", *brief, "--init", checkpoint, "--out", tmp_path / "tuned")
    old, new = (
        rx.load_checkpoint(path)[0] for path in (checkpoint, tmp_path / "tuned" / "checkpoint.pt")
    )
    assert (new.last.weight - old.last.weight).abs().max() < 0.002  # one step of Adam
    assert (new.head.scores.weight - old.head.scores.weight).abs().max() > 0.005
    with pytest.raises(SystemExit, match="holds a Segmenter"):
        run_example("classify.py", *brief, "--init", checkpoint, "--out", tmp_path / "wrong")
