import numpy as np
import pytest
import riconv_tables
import segment
import torch
import trimesh
from commands import run_example, write_small_set
from pipeline.generated import generate
from pipeline.shapes import ShapeSet, Split
from support import rotated

import riconv_ext as rx


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    data = write_small_set(tmp_path_factory.mktemp("data"), 3)
    return ["--data", data, "--points", 128, "--batch-size", 4]


@pytest.fixture(scope="module")
def runs(tmp_path_factory, small):
    folder = tmp_path_factory.mktemp("runs")
    larger = write_small_set(tmp_path_factory.mktemp("larger"), 5)
    run_example(
        "classify.py", *small, "--epochs", 14, "--recipe", "principal", "--out", folder / "classify"
    )
    run_example(
        "segment.py", *small, "--epochs", 14, "--recipe", "principal", "--out", folder / "segment"
    )
    narrow = ["--epochs", 1, "--width", 16, "--grid", 6, "--transfer", larger]
    run_example("embed.py", *small, *narrow, "--out", folder / "embed")
    return folder


@pytest.fixture
def files(tmp_path):
    """A table, a chair and an airplane, in survey coordinates."""
    (tmp_path / "shapes").mkdir()
    shapes = generate(128, 4, 2)
    for name, points in zip(shapes.classes, shapes.train.points[:3], strict=False):
        np.savetxt(tmp_path / "shapes" / f"{name}.xyz", points.double() * 30 + 5e6)
    return tmp_path / "shapes"


def row_of(folder, name):
    line = next(
        line for line in (folder / "results.txt").read_text().splitlines() if line.startswith(name)
    )
    return line.removeprefix(name).split()


def test_the_classifier_and_segmenter_learn_and_ignore_rotation(runs):
    for folder, name, least in ("classify", "overall", 80), ("segment", "class mIoU", 45):
        upright, rotated, *_ = map(float, row_of(runs / folder, name))
        assert upright > least and rotated == pytest.approx(upright, abs=0.2)
    assert (runs / "segment" / "parts.png").exists() and (
        runs / "classify" / "metrics.png"
    ).exists()


def test_embed_runs_every_experiment(runs):
    assert row_of(runs / "embed", "default")[4] == "1.000"  # the invariance AMI
    assert "2 other classes" in (runs / "embed" / "results.txt").read_text()
    assert [
        len(list((runs / "embed").rglob(f"{name}.png"))) for name in ("invariance", "alignment")
    ] == [5, 3]


@pytest.mark.parametrize("lacking", ["needs --transfer", "classes that --data lacks"])
def test_an_impossible_table_2_is_refused_before_training(tmp_path, small, lacking):
    request = ["--tables", 1, 2] if "needs" in lacking else ["--transfer", small[1]]
    with pytest.raises(SystemExit, match=lacking):
        run_example("embed.py", *small, *request, "--out", tmp_path)
    assert not any(tmp_path.iterdir())


def test_iou_by_shapenetparts_convention():
    true, predicted = torch.tensor([[4, 4, 5, 5]]), torch.tensor([[4, 5, 5, 5]])
    allowed = segment.part_mask([[0], [4, 5, 6]])[1:]
    assert segment.shape_ious(predicted, true, allowed).item() == pytest.approx(
        100 * (1 / 2 + 2 / 3 + 1) / 3
    )


def test_a_part_of_another_category_is_wrong_unless_the_category_is_known():
    split = Split(torch.zeros(1, 4, 3), torch.tensor([1]), torch.tensor([[1, 1, 2, 2]]))
    shapes, allowed = ShapeSet(split, split, ["a", "b"], "y"), segment.part_mask([[0], [1, 2]])
    logits = torch.tensor([[[9.0, 1, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1]]])
    scores = [
        segment.evaluate(lambda _: logits, shapes, allowed, "z", known)[0]["b"]
        for known in (True, False)
    ]
    assert scores == [100, 75]


def test_the_unaligned_baseline_gets_more_data_and_not_more_epochs(runs):
    baseline, paper = (
        rx.load_checkpoint(runs / "embed" / f"{name}-transfer" / "checkpoint.pt")[1]
        for name in ("unaligned", "paper")
    )
    steps = [int(each["optimizer"]["state"][0]["step"]) for each in (baseline, paper)]
    assert len(baseline["history"]) == len(paper["history"]) and steps == [4, 2]


def test_every_ablation_trains(tmp_path, small):
    run_example("riconv_tables.py", *small, "--epochs", 1, "--out", tmp_path)
    for name, experiment in (
        item for table in riconv_tables.TABLES.values() for item in table.items()
    ):
        ours, papers = map(float, row_of(tmp_path, f"{name} "))
        assert 0 <= ours <= 100 and papers == experiment.papers
    assert row_of(tmp_path, "an epoch of 4 layers")[1] == "138.7"
    assert (
        len(list(tmp_path.glob("*/checkpoint.pt"))) == 15
        and (tmp_path / "convergence.png").exists()
    )


def test_apply_classifies_and_skips_a_bad_file(runs, files, capsys):
    np.savetxt(files / "chair.xyz", rotated(rx.load_points(files / "chair.xyz")[None])[0])
    (files / "broken.ply").write_text("ply")
    with pytest.raises(SystemExit, match="1 of the files"):
        run_example("apply.py", "classify", runs / "classify" / "checkpoint.pt", files)
    out, errors = capsys.readouterr()
    assert all(f"{name}.xyz: {name} " in out for name in ("table", "chair", "airplane"))
    assert "broken.ply" in errors


def test_apply_writes_parts_in_the_files_coordinates(runs, files, tmp_path):
    arguments = "segment", runs / "segment" / "checkpoint.pt", files, "--out", tmp_path / "parts"
    run_example("apply.py", *arguments)
    assert torch.equal(
        rx.load_points(tmp_path / "parts" / "chair.xyz.ply"), rx.load_points(files / "chair.xyz")
    )
    assert len(np.unique(trimesh.load(tmp_path / "parts" / "chair.xyz.ply").colors, axis=0)) == 3
    with pytest.raises(SystemExit, match="not empty"):
        run_example("apply.py", *arguments)


def test_apply_finds_a_duplicate_in_any_pose(runs, files, tmp_path, capsys):
    np.save(
        tmp_path / "query.npy", rotated(rx.load_points(files / "chair.xyz")[None])[0].flip(0) / 7
    )
    checkpoint = runs / "embed" / "default" / "checkpoint.pt"
    run_example(
        "apply.py",
        "similar",
        checkpoint,
        tmp_path / "query.npy",
        "--among",
        files,
        "--out",
        tmp_path / "out",
    )
    assert f"query.npy: {files / 'chair.xyz'} (0.00" in capsys.readouterr().out
    assert (tmp_path / "out" / "matches.png").exists()
    with pytest.raises(SystemExit, match="needs a Classifier"):
        run_example("apply.py", "classify", checkpoint, files)


def test_apply_aligns_about_the_files_up_axis(runs, files, tmp_path):
    upright = rx.load_points(files / "chair.xyz", normalize=True).double().roll(1, 1)  # z is up
    for angle in 0, 2:
        np.save(
            files / f"{angle}.npy",
            rx.rotations.rotate(
                upright, rx.rotations.about("z", torch.tensor(angle * torch.pi / 6).double())
            ),
        )
    run_example(
        "apply.py",
        "align",
        runs / "embed" / "default" / "checkpoint.pt",
        files,
        "--up",
        "z",
        "--out",
        tmp_path / "out",
    )
    first, second = (rx.load_points(tmp_path / "out" / f"{angle}.npy.ply") for angle in (0, 2))
    assert torch.allclose(first, second, atol=0.01) and torch.allclose(first[:, 2], upright[:, 2])
