"""Runs the example scripts as users do."""

import runpy
import sys
from pathlib import Path
from unittest import mock

import h5py
import torch
from pipeline.generated import generate

EXAMPLES = Path(__file__).parent.parent / "examples"


def run_example(script, *arguments):
    """In this process, which saves importing torch again."""
    precision = torch.get_float32_matmul_precision()
    try:
        with mock.patch.object(sys, "argv", [script, *map(str, arguments)]):
            runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_float32_matmul_precision(precision)


def write_small_set(folder, classes, train=4, test=2):
    """Generated shapes in the HDF5 layout."""
    shapes = generate(128, train, test)
    shapes = shapes.with_classes(shapes.classes[:classes])
    (folder / "shape_names.txt").write_text("\n".join(shapes.classes))
    for name, split in ("train", shapes.train), ("test", shapes.test):
        with h5py.File(folder / f"ply_data_{name}0.h5", "w") as file:
            file["data"], file["label"], file["pid"] = split
    return folder
