"""The pretrained classifier's accuracy on ModelNet's test shapes, in random poses and scales."""

import argparse
import contextlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

import riconv_ext as rx
from riconv_ext import commands

sys.path.append(str(Path(__file__).parent.parent / "examples"))

from pipeline.layouts import read_folder


def moved(cloud):
    """Rotated, shifted, scaled by 0.01 to 100 and shuffled."""
    cloud = rx.rotations.rotate(cloud[torch.randperm(len(cloud))], rx.rotations.random(1)[0])
    return (cloud + torch.randn(3)) * 10 ** (4 * torch.rand(()) - 2)


def as_voxels(cloud, cells=32):
    low, high = cloud.amin(0), cloud.amax(0)
    return ((cloud - low) * (cells / (high - low).max())).floor().clamp(max=cells - 1).unique(dim=0)


@torch.inference_mode()
def classify(model, clouds):
    names = []
    for start in range(0, len(clouds), 8):
        batch = clouds[start : start + 8]
        logits = model(pad_sequence(batch, True), torch.tensor([len(cloud) for cloud in batch]))
        names += [model.classes[label] for label in logits.argmax(1)]
    return np.array(names)


def classify_as_files(clouds):
    """Through the command, with a fifth of the points repeated."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as out:
        for number, cloud in enumerate(clouds):
            repeats = cloud[torch.randint(len(cloud), (len(cloud) // 5,))]
            both = torch.cat([cloud, repeats])
            np.save(Path(folder, f"{number:05}.npy"), both[torch.randperm(len(both))])
        commands.main(["classify", folder])
    return np.array([line.split()[-2] for line in out.getvalue().splitlines()])


def read_tests(folder, step):
    shapes = read_folder(folder, 1024, None)
    points, labels, _ = shapes.test.take(slice(None, None, step))
    return list(points), np.array(shapes.classes)[labels]


def measure(modelnet40, modelnet10, step=1):
    """Yields each figure's name and value, on every `step`th test shape."""
    torch.manual_seed(0)
    model, forty = rx.models.Classifier.pretrained(), read_tests(modelnet40, step)
    for name, (clouds, true) in {
        "ModelNet40": forty,
        "300 points": ([cloud[torch.randperm(1024)[:300]] for cloud in forty[0]], forty[1]),
        "ModelNet10": read_tests(modelnet10, step),
    }.items():
        clouds = [moved(cloud) for cloud in clouds]
        yield name, 100 * (classify(model, clouds) == true).mean()
        yield f"{name} as files", 100 * (classify_as_files(clouds) == true).mean()
    voxels = [as_voxels(cloud) for cloud in forty[0]]
    found = classify(model, [moved(cloud) for cloud in voxels])
    yield "voxels", 100 * (found == forty[1]).mean()
    yield "voxel shapes whose class changes", (found != classify(model, voxels)).sum()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modelnet40", type=Path)
    parser.add_argument("modelnet10", type=Path)
    for name, value in measure(**vars(parser.parse_args())):
        print(f"{name}: {value:.4g}", flush=True)
