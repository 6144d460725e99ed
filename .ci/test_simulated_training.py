"""examples/classify.py on ModelNet40, through the compiled CUDA code. .ci/simulate runs this."""

import csv
import runpy
from pathlib import Path

import h5py
import numpy as np
import pytest
from commands import run_example
from ptxsim import build
from ptxsim.back_end import BackEnd
from ptxsim.cards import CARDS
from ptxsim.clouds import DATA

from riconv_ext import native

ROOT = Path(__file__).parent.parent
CLASSES, BATCH, STEPS = 4, 8, 4


@pytest.fixture
def one_batch(tmp_path):
    """So that each epoch's loss is one step's."""
    shapes = runpy.run_path(str(DATA / "unpack.py"))["load"](DATA / "modelnet40.npz")
    (folder := tmp_path / "shapes").mkdir()
    (folder / "shape_names.txt").write_text("\n".join(shapes["classes"][:CLASSES]))
    for split, each in ("train", BATCH // CLASSES), ("test", 1):
        in_split = shapes["is_test"] == (split == "test")
        of_class = (np.flatnonzero(in_split & (shapes["labels"] == c)) for c in range(CLASSES))
        rows = np.concatenate([found[:each] for found in of_class])
        with h5py.File(folder / f"ply_data_{split}0.h5", "w") as file:
            file["data"], file["label"] = shapes["points"][rows], shapes["labels"][rows]
    return folder


def losses(data, out):
    options = ["--data", data, "--batch-size", BATCH, "--epochs", STEPS, "--device", "cpu"]
    run_example("classify.py", *options, "--out", out)
    with open(out / "metrics.csv") as file:
        return [float(row["loss"]) for row in csv.DictReader(file)]


def test_the_losses_are_the_cpus(one_batch, tmp_path, monkeypatch):
    want = losses(one_batch, tmp_path / "cpu")
    monkeypatch.setattr(native, "cpu_kernels", BackEnd(ROOT, CARDS["h100"], checks_races=False))
    got = losses(one_batch, tmp_path / "simulated")
    print(f"CPU {want}\nsimulated {got}")
    assert any("lift" in name for name in build.simulator().launched())
    assert len(got) == STEPS and got[-1] < got[0]
    assert got[0] == pytest.approx(want[0], rel=1e-5)
    # Adam's first steps follow each gradient's sign, so they magnify rounding in those near zero.
    assert got == pytest.approx(want, rel=2e-3)
