"""Write each file's parts as a coloured PLY.

It needs a segmenter's checkpoint.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from ..files import Shape
from ..models import Segmenter
from ..ops.knn import knn
from ..storage import atomic_writer
from .arguments import add_model_and_files
from .job import Job
from .outputs import empty_folder, output_paths, write_ply
from .pictures import colors_of

_DENSE_SAMPLE = 20_000  # points that show a mesh's parts: its own vertices may be far apart


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_files(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, help="a new folder for the results")
    add("--category", help="whose parts to choose among (default: the likeliest)")
    add(
        "--on-mesh",
        action="store_true",
        help="label a mesh's own vertices and faces, not samples, and write .vseg and .fseg too",
    )


def run(options: argparse.Namespace) -> None:
    job = Job(options, Segmenter)
    classes = job.facts.get("classes", ["shape"])
    every_part = list(range(job.model.settings["num_parts"]))
    parts_of_classes = job.facts.get("parts", [every_part])
    part_labels = np.array(job.facts.get("part_labels") or every_part)
    if options.category not in (None, *classes):
        raise ValueError(f"--category must be one of {', '.join(classes)}, not {options.category}")
    outputs = output_paths(job.files, empty_folder(options.out))
    for path, shape in job.read(job.files):
        sample = job.sample(shape)
        chances = job.model(job.as_input(sample))[0].softmax(1).cpu().numpy()
        likeliest = int(np.argmax([chances[:, parts].sum() for parts in parts_of_classes]))
        label = likeliest if options.category is None else classes.index(options.category)
        parts = np.array(parts_of_classes[label])
        found = chances[:, parts].argmax(1)  # counted within the category
        if options.on_mesh and shape.faces is not None:
            _write_mesh(outputs[path], shape, sample, found, part_labels[parts])
        else:
            dense = shape.vertices if shape.faces is None else shape.sample(_DENSE_SAMPLE)
            write_ply(outputs[path], Shape(dense), _columns(found[_nearest(dense, sample)]))
        print(f"{path}: {classes[label]}, {len(np.unique(found))} parts, in {outputs[path]}")
    job.read.fail_if_any_skipped()


def _write_mesh(
    path: Path, mesh: Shape, sample: np.ndarray, found: np.ndarray, part_labels: np.ndarray
) -> None:
    """Each of the file's faces takes the part that covers most of it."""
    assert mesh.faces is not None
    polygons = np.arange(len(mesh.faces)) if mesh.polygon_of_face is None else mesh.polygon_of_face
    dense, triangles = mesh.sample_faces(_DENSE_SAMPLE)
    voters = np.vstack([dense, mesh.vertices[mesh.faces].mean(1)])  # a small face may get no sample
    votes = np.zeros((polygons.max() + 1, len(part_labels)), np.int32)
    np.add.at(
        votes, (np.hstack([polygons[triangles], polygons]), found[_nearest(voters, sample)]), 1
    )
    of_vertices, of_polygons = found[_nearest(mesh.vertices, sample)], votes.argmax(1)
    write_ply(path, mesh, _columns(of_vertices), _columns(of_polygons[polygons]))
    for suffix, labels in (".vseg", of_vertices), (".fseg", of_polygons):
        with atomic_writer(path.with_suffix(suffix)) as file:
            np.savetxt(file, part_labels[labels], "%d")


def _nearest(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    return knn(torch.tensor(queries)[None], torch.tensor(points)[None], 1)[1].flatten().numpy()


def _columns(parts: np.ndarray) -> dict[str, np.ndarray]:
    red, green, blue = (255 * colors_of(parts)).round().astype(np.uint8).T
    return dict(red=red, green=green, blue=blue, part=parts.astype(np.min_scalar_type(parts.max())))
