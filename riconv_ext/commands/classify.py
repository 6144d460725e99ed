"""Print each file's class.

With no checkpoint, it is one of ModelNet40's, from the model in the package.
"""

import argparse

from ..models import Classifier, PointNet, SixWaysUp
from .arguments import add_model_and_files, positive
from .job import Job


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_files(parser)
    parser.add_argument("--top", type=positive, default=1, help="classes for each (default: 1)")


def run(options: argparse.Namespace) -> None:
    job = Job(options, Classifier, SixWaysUp, PointNet)
    names = job.facts.get("classes") or getattr(job.model, "classes", None)
    for path, shape in job.read(job.files):
        chances = job.model(job.as_input(job.sample(shape)))[0].softmax(0)
        best = chances.argsort(descending=True, stable=True)[: options.top].tolist()
        guesses = (f"{names[label] if names else label} ({chances[label]:.0%})" for label in best)
        print(f"{path}: {', '.join(guesses)}")
    job.read.fail_if_any_skipped()
