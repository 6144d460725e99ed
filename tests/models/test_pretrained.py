"""The weights in the package. .ci/test_real_data.py scores them on ModelNet."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import run_example, write_small_set
from pipeline.generated import generate
from support import assert_close, rotated

import riconv_ext as rx
from riconv_ext.commands import main

NAMES = ["table", "chair", "airplane"]


@pytest.fixture(scope="module")
def shapes():
    """Two generated shapes of each of NAMES, which is nothing that the weights were trained on."""
    return generate(1024, 2, 1).with_classes(NAMES).train.points


def test_it_names_shapes_in_any_pose_and_scale(fast_device, shapes):
    model, points = rx.models.Classifier.pretrained().to(fast_device), shapes.to(fast_device)
    logits = model(rotated(points) * 250)
    assert [model.classes[label] for label in logits.argmax(1)] == 2 * NAMES
    assert_close(logits, model(points), 1e-2)
    assert len(model.classes) == 40 and not model.training


@pytest.mark.parametrize("size", [2, 300])
def test_a_line_has_one_embedding_in_any_pose(size):
    line = torch.rand(1, size, 1).double() * torch.tensor([1, 0, 0])
    embeddings = rx.models.Classifier.pretrained().encode(rotated(line.expand(4, -1, -1)))
    assert (embeddings - embeddings[0]).norm(dim=1).max() < 1e-2


def test_the_weights_are_small_and_can_be_saved_again(tmp_path, shapes):
    assert (Path(rx.__file__).parent / "weights" / "modelnet40.pt").stat().st_size < 4e6
    model = rx.models.Classifier.pretrained()
    rx.save_checkpoint(tmp_path / "copy.pt", model)
    copy = rx.load_checkpoint(tmp_path / "copy.pt")[0]
    assert copy.classes == model.classes and torch.equal(copy(shapes[:1]), model(shapes[:1]))


def test_the_commands_need_no_checkpoint(tmp_path, monkeypatch, capsys, shapes):
    monkeypatch.chdir(tmp_path)
    os.mkdir("library")
    for number, points in enumerate(rotated(shapes)):
        np.savetxt(f"library/{number}.xyz", points)
    main(["classify", "library"])
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()] == 2 * NAMES
    main(["similar", "library", "--among", "library", "--top", "1"])
    matches = [line.split()[1] for line in capsys.readouterr().out.splitlines()]
    assert matches == [f"library/{number}.xyz" for number in (3, 4, 5, 0, 1, 2)]
    assert Path("matches.png").exists()


def test_fine_tuning_learns_new_classes(tmp_path):
    data = "--data", write_small_set(tmp_path, 3), "--points", 128, "--batch-size", 4
    run_example(
        "classify.py", *data, "--init", "pretrained", "--epochs", 4, "--out", tmp_path / "r"
    )
    model, extra = rx.load_checkpoint(tmp_path / "r" / "checkpoint.pt")
    assert model.classes == NAMES and extra["history"][-1]["accuracy"] == 100
