"""Applies a trained model to your own shape files, sampled and scaled as in training.

A file that cannot be read is reported and skipped, and the exit status is then 1.
"""

import argparse
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pipeline import pictures
from pipeline.options import positive
from pipeline.run import empty_folder
from pipeline.user_files import Loaded, Reader, expand, output_paths, write_ply
from torch import Tensor

import riconv_ext as rx
from riconv_ext.files import Shape, normalized

_DENSE_SAMPLE = 20_000  # points that show a mesh's parts: its own vertices may be far apart


class Job:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.files = options, expand(options.files)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        model, self.facts = rx.load_checkpoint(options.checkpoint)
        if not isinstance(model, options.models):
            wanted = options.models[0].__name__
            raise ValueError(
                f"{options.checkpoint} holds a {type(model).__name__}; this needs a {wanted}"
            )
        if missing := {"points", "classes", "up"} - self.facts.keys():
            raise ValueError(
                f"{options.checkpoint} was not written by the examples: it lacks {sorted(missing)}"
            )
        self.model: Any = model.to(self.device)
        self.read = Reader(self.facts["points"])
        self.up = options.up or self.facts["up"]
        # Rolling the coordinates is the rotation that takes the files' up axis to the model's.
        self.roll = "xyz".index(self.facts["up"]) - "xyz".index(self.up)

    def prepare(self, samples: list[np.ndarray]) -> Tensor:
        return torch.from_numpy(normalized(np.stack(samples))).roll(self.roll, 2).to(self.device)

    def batches(self, files: list[Path]) -> Iterator[tuple[list[Loaded], Tensor]]:
        loaded = self.read(files)
        while batch := list(itertools.islice(loaded, 16)):
            yield batch, self.prepare([item.sample for item in batch])


def classify(job: Job) -> None:
    for batch, points in job.batches(job.files):
        shares, labels = job.model(points).softmax(1).max(1)
        for item, share, label in zip(batch, shares.tolist(), labels.tolist(), strict=True):
            print(f"{item.path}: {job.facts['classes'][label]} ({share:.0%})")


def segment(job: Job) -> None:
    classes = job.facts["classes"]
    parts_of_classes = job.facts["parts"]
    category = job.options.category
    if category is not None and category not in classes:
        raise ValueError(f"--category must be one of {', '.join(classes)}, not {category}")
    outputs = output_paths(job.files, empty_folder(job.options.out))
    for batch, points in job.batches(job.files):
        predictions = job.model(points).softmax(2).cpu()
        for (path, shape, sample), shares in zip(batch, predictions, strict=True):
            likeliest = int(np.argmax([shares[:, parts].sum() for parts in parts_of_classes]))
            label = likeliest if category is None else classes.index(category)
            parts = parts_of_classes[label]
            dense = shape.vertices if shape.faces is None else shape.sample(_DENSE_SAMPLE)
            nearest = rx.knn(torch.tensor(dense)[None], torch.tensor(sample)[None], 1)[1].flatten()
            part = shares[:, parts].argmax(1)[nearest].numpy()  # counted within the category
            red, green, blue = (255 * pictures.colors_of(part)).round().T
            write_ply(outputs[path], Shape(dense), red=red, green=green, blue=blue, part=part)
            print(f"{path}: {classes[label]}, {len(np.unique(part))} parts, in {outputs[path]}")


def similar(job: Job) -> None:
    folder, library = empty_folder(job.options.out), expand(job.options.among)
    embeddings: dict[Path, Tensor] = {}
    for batch, points in job.batches(list(dict.fromkeys([*job.files, *library]))):
        embeddings |= zip((item.path for item in batch), job.model.encode(points), strict=True)
    if not (library := [path for path in library if path in embeddings]):
        raise ValueError("none of the files to search could be read")
    known = torch.stack([embeddings[path] for path in library])
    places = [path.resolve() for path in library]

    def panel(path: Path, note: str) -> pictures.Panel:
        title = f"{path.parent.name}/\n{path.name}\n{note}"
        return pictures.Panel(normalized(next(job.read([path])).sample), title)

    rows: list[list[pictures.Panel]] = []
    for path in filter(embeddings.__contains__, job.files):
        distances, own = (known - embeddings[path]).norm(dim=1), path.resolve()
        order = distances.argsort(stable=True)[: job.options.top + 1].tolist()
        others = [i for i in order if places[i] != own][: job.options.top]
        matches = [(library[i], distances[i].item()) for i in others]
        print(f"{path}: {', '.join(f'{match} ({distance:.3f})' for match, distance in matches)}")
        if len(rows) < 8:
            rows.append([panel(path, "query"), *(panel(m, f"{d:.3f}") for m, d in matches[:7])])
    if rows:
        pictures.clouds(folder / "matches.png", rows, job.up)


def align(job: Job) -> None:
    outputs = output_paths(job.files, empty_folder(job.options.out))
    first, second = (("xyz".index(job.facts["up"]) + step) % 3 for step in (1, 2))
    for batch, points in job.batches(job.files):
        turns = job.model.align(points)[1].double().cpu()
        angles = torch.atan2(turns[:, second, first], turns[:, first, first])
        for (path, shape, sample), angle in zip(batch, angles, strict=True):
            turn = rx.rotations.about(job.up, angle).numpy()
            center = sample.mean(0)
            vertices = (shape.vertices - center) @ turn.T + center
            write_ply(outputs[path], shape._replace(vertices=vertices))
            print(f"{path}: turned by {angle.rad2deg():.1f} degrees, in {outputs[path]}")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    jobs, models = parser.add_subparsers(required=True), rx.models
    for function, kinds, text in [
        (classify, (models.Classifier, models.PointNet), "print each file's class"),
        (segment, (models.Segmenter,), "write each file's parts as a coloured PLY"),
        (similar, (models.Autoencoder,), "find each file's most similar shapes in a folder"),
        (align, (models.Autoencoder,), "write upright files turned into their canonical pose"),
    ]:
        job = jobs.add_parser(function.__name__, help=text, description=text)
        job.set_defaults(function=function, models=kinds)
        job.add_argument("checkpoint", type=Path)
        job.add_argument("files", nargs="+", type=Path, help="shape files, or folders of them")
        job.add_argument(
            "--up", choices=list("xyz"), required=function is align, help="the files' up axis"
        )
        if function is not classify:
            job.add_argument("--out", type=Path, required=True, help="a new folder for the results")
        if function is segment:
            job.add_argument(
                "--category", help="whose parts to choose among (default: the likeliest)"
            )
        if function is similar:
            job.add_argument(
                "--among", nargs="+", type=Path, required=True, help="the folders to search"
            )
            job.add_argument(
                "--top", type=positive, default=4, help="matches for each (default: 4)"
            )
    return parser


if __name__ == "__main__":
    arguments = make_parser().parse_args()
    try:
        with torch.inference_mode():
            arguments.function(work := Job(arguments))
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
    if work.read.skipped:
        sys.exit(f"{len(work.read.skipped)} of the files could not be read")
