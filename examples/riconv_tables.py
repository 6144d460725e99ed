"""Runs the RIConv paper's classification experiments, and prints our figures beside the paper's."""

import statistics
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from classify import fit, hits
from pipeline import pictures
from pipeline.options import make_parser
from pipeline.recipes import CLASSIFICATION, PROTOCOLS
from pipeline.run import Run, launch
from pipeline.shapes import ShapeSet
from pipeline.tables import table
from pipeline.training import History

from riconv_ext.models import Classifier, PointNet


@dataclass(frozen=True)
class Experiment:
    papers: float  # accuracy on ModelNet40
    settings: dict[str, Any] = field(default_factory=dict)
    protocol: str = "z/z"
    points: int = 1024
    model: type[Classifier | PointNet] = Classifier
    papers_seconds: float | None = None  # for an epoch, on a GTX 1080


_FULL = Experiment(86.5)
TABLES = {
    "1": {
        "RIConv z/z": _FULL,
        "RIConv SO3/SO3": Experiment(86.4, protocol="SO3/SO3"),
        "RIConv z/SO3": Experiment(86.4, protocol="z/SO3"),
        "PointNet z/z": Experiment(87.0, model=PointNet),
        "PointNet SO3/SO3": Experiment(80.3, protocol="SO3/SO3", model=PointNet),
        "PointNet z/SO3": Experiment(12.8, protocol="z/SO3", model=PointNet),
    },
    "3": {
        "no MLP": Experiment(83.4, dict(lift=False)),
        "angles only": Experiment(84.6, dict(geometry="angles")),
        "distances only": Experiment(84.8, dict(geometry="distances")),
        "everything": _FULL,
    },
    "4": {
        "1 layer": Experiment(46.8, dict(layers=1), papers_seconds=43.8),
        "2 layers": Experiment(78.2, dict(layers=2), papers_seconds=59.5),
        "3 layers": Experiment(86.5, papers_seconds=74.5),
        "4 layers": Experiment(86.8, dict(layers=4), papers_seconds=138.7),
        "128 points": Experiment(76.0, points=128),
        "256 points": Experiment(80.8, points=256),
        "512 points": Experiment(84.4, points=512),
        "1,024 points": _FULL,
        "one pooled vector": Experiment(84.8, dict(pooled=True)),
        "64 vectors": _FULL,
    },
    "5.4": {
        "raw coordinates, upright": Experiment(
            91.8, dict(geometry="coordinates"), "upright/upright"
        )
    },
}
_PAPERS_DEVIATIONS = {"RIConv": 0.1, "PointNet": 41.0}
_EPOCHS, _ABLATION_EPOCHS, _ABLATIONS = 250, 160, ("3", "4")  # the paper's


class Result(NamedTuple):
    per_class: dict[str, float]
    overall: float
    seconds: float  # for an epoch


class Trainer:
    """Trains each distinct model once: z/z and z/SO3 differ only in the test."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.histories: dict[str, History] = {}
        self.models: dict[str, Any] = {}
        self.sets: dict[int, ShapeSet] = {}

    def result(self, experiment: Experiment, is_ablation: bool) -> Result:
        options, (in_training, in_test) = self.run.options, experiment.protocol.split("/")
        points = max(1, experiment.points * (options.points or 1024) // 1024)
        if points not in self.sets:
            self.sets[points] = self.run.load(options.data, points)
        shapes = self.sets[points]
        choices = (f"{key}={value}" for key, value in experiment.settings.items())
        name = "-".join([experiment.model.__name__, in_training, str(points), *choices])
        epochs = options.epochs or (_EPOCHS if options.data else 6)
        if is_ablation and options.data and not options.epochs:
            epochs, name = _ABLATION_EPOCHS, f"{name}-ablation"
        if name not in self.models:
            build = partial(
                experiment.model, len(shapes.classes), **experiment.settings, points=None
            )
            self.models[name], self.histories[name] = fit(
                self.run.within(name),
                build,
                shapes,
                CLASSIFICATION["paper"],
                f"{in_training}/{in_training}",
                epochs,
            )
        scores = hits(self.models[name], shapes, in_test)
        seconds = statistics.median(epoch["seconds"] for epoch in self.histories[name])
        return Result(shapes.per_class(scores), scores.mean().item(), seconds)


def main(run: Run) -> None:
    trainer, reports = Trainer(run), []
    for number in run.options.tables:
        experiments = TABLES[number]
        results = {
            name: trainer.result(each, number in _ABLATIONS) for name, each in experiments.items()
        }
        rows = [[name, results[name].overall, each.papers] for name, each in experiments.items()]
        if number == "1":
            for model, papers in _PAPERS_DEVIATIONS.items():
                deviation = statistics.stdev(results[f"{model} {p}"].overall for p in PROTOCOLS)
                rows.append([f"{model} deviation", deviation, papers])
            classes = [
                [c, *(each.per_class[c] for each in results.values())]
                for c in results["RIConv z/z"].per_class
            ]
            reports.append(table(["Accuracy in each class, %", *results], classes))
        title = f"{'Section' if '.' in number else 'Table'} {number}"
        reports.append(table([f"{title}, accuracy %", "ours", "paper's (ModelNet40)"], rows))
        times = [
            [f"an epoch of {name}", results[name].seconds, each.papers_seconds]
            for name, each in experiments.items()
            if each.papers_seconds
        ]
        if times:
            reports.append(table([f"{title}, seconds", "ours", "paper's (GTX 1080)"], times))
    if run.rank == 0:
        pictures.curves(run.folder / "convergence.png", trainer.histories)
    run.report("\n\n".join(reports))


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument(
        "--tables", nargs="+", choices=TABLES, default=list(TABLES), help="(default: all)"
    )
    launch(parser, main)
