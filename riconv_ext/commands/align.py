"""Write upright files rotated into their canonical pose.

It needs an autoencoder's checkpoint.
"""

import argparse
from pathlib import Path

import torch

from .. import rotations
from ..models import Autoencoder
from .arguments import add_model_and_files
from .job import Job
from .outputs import empty_folder, output_paths, write_ply


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_files(parser, needs_up=True)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the results")


def run(options: argparse.Namespace) -> None:
    job = Job(options, Autoencoder)
    outputs = output_paths(job.files, empty_folder(options.out))
    first, second = (("xyz".index(job.model_up) + step) % 3 for step in (1, 2))
    for path, shape in job.read(job.files):
        sample = job.sample(shape)
        rotation = job.model.align(job.as_input(sample))[1][0].double().cpu()
        angle = torch.atan2(rotation[second, first], rotation[first, first])
        center = sample.mean(0)
        vertices = (shape.vertices - center) @ rotations.about(job.up, angle).numpy().T + center
        write_ply(outputs[path], shape._replace(vertices=vertices))
        print(f"{path}: rotated by {angle.rad2deg():.1f} degrees, in {outputs[path]}")
    job.read.fail_if_any_skipped()
