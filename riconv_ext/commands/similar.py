"""Find each file's most similar shapes in a folder, and draw them.

With no checkpoint, it uses the classifier in the package. A folder's embeddings are kept for the
next search.
"""

import argparse
import sys
from pathlib import Path

import torch

from ..files import normalized
from ..models import Autoencoder, SixWaysUp
from . import pictures
from .arguments import add_model_and_files, positive
from .embeddings import embed, embed_library
from .job import Job
from .outputs import empty_folder, unused_name

_MOST_DRAWN = 8  # rows, and columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_files(parser)
    add = parser.add_argument
    add("--among", nargs="+", type=Path, required=True, help="the folders to search")
    add("--top", type=positive, default=4, help="matches for each (default: 4)")
    add("--out", type=Path, help="a new folder for matches.png (default: a new name, here)")


def run(options: argparse.Namespace) -> None:
    job = Job(options, SixWaysUp, Autoencoder)
    picture = (
        empty_folder(options.out) / "matches.png" if options.out else unused_name("matches", ".png")
    )
    library = embed_library(job, options.among)
    if not library:
        raise ValueError("none of the files to search could be read")
    paths, known = list(library), torch.stack(list(library.values()))
    rows_of_places = {path.resolve(): row for row, path in enumerate(paths)}
    drawn: list[list[tuple[Path, str]]] = []
    for path, shape in job.read(job.files):
        own = rows_of_places.get(path.resolve())
        distances = (known - (embed(job, shape) if own is None else known[own])).norm(dim=1)
        order = distances.argsort(stable=True)[: options.top + 1].tolist()
        matches = [(paths[i], f"{distances[i]:.3f}") for i in order if i != own][: options.top]
        print(f"{path}: {', '.join(f'{match} ({distance})' for match, distance in matches)}")
        drawn.append([(path, "query"), *matches][:_MOST_DRAWN])
    if drawn:
        pictures.clouds(picture, [_panels(job, row) for row in drawn[:_MOST_DRAWN]], job.up)
        print(f"The matches are drawn in {picture}", file=sys.stderr)
    job.read.fail_if_any_skipped()


def _panels(job: Job, row: list[tuple[Path, str]]) -> list[pictures.Panel]:
    notes = dict(row)
    panels = []
    for path, shape in job.read(notes):
        title = f"{path.absolute().parent.name}/\n{path.name}\n{notes[path]}"
        panels.append(pictures.Panel(normalized(shape.sample(2048)), title))
    return panels
