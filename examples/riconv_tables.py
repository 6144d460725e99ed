"""Runs the RIConv paper's classification experiments, and prints our figures beside the paper's."""

import statistics
from dataclasses import dataclass, field
from functools import partial
from typing import Any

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
        "1 layer": Experiment(46.8, dict(layers=1)),
        "2 layers": Experiment(78.2, dict(layers=2)),
        "3 layers": _FULL,
        "4 layers": Experiment(86.8, dict(layers=4)),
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


class Trainer:
    """Trains each distinct model once: z/z and z/SO3 differ only in the test."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.histories: dict[str, History] = {}
        self.models: dict[str, Any] = {}
        self.sets: dict[int, ShapeSet] = {}

    def per_class_and_overall(self, experiment: Experiment) -> tuple[dict[str, float], float]:
        options, (in_training, in_test) = self.run.options, experiment.protocol.split("/")
        points = max(1, experiment.points * (options.points or 1024) // 1024)
        if points not in self.sets:
            self.sets[points] = self.run.load(options.data, points)
        shapes = self.sets[points]
        choices = (f"{key}={value}" for key, value in experiment.settings.items())
        name = "-".join([experiment.model.__name__, in_training, str(points), *choices])
        if name not in self.models:
            build = partial(
                experiment.model, len(shapes.classes), **experiment.settings, points=None
            )
            epochs = options.epochs or (250 if options.data else 6)
            self.models[name], self.histories[name] = fit(
                self.run.within(name),
                build,
                shapes,
                CLASSIFICATION["paper"],
                f"{in_training}/{in_training}",
                epochs,
            )
        scores = hits(self.models[name], shapes, in_test)
        return shapes.per_class(scores), scores.mean().item()


def main(run: Run) -> None:
    trainer, reports = Trainer(run), []
    for number in run.options.tables:
        results = {
            name: trainer.per_class_and_overall(each) for name, each in TABLES[number].items()
        }
        rows = [
            [name, overall, TABLES[number][name].papers] for name, (_, overall) in results.items()
        ]
        if number == "1":
            for model, papers in _PAPERS_DEVIATIONS.items():
                deviation = statistics.stdev(results[f"{model} {p}"][1] for p in PROTOCOLS)
                rows.append([f"{model} deviation", deviation, papers])
            classes = [
                [c, *(each[c] for each, _ in results.values())] for c in results["RIConv z/z"][0]
            ]
            reports.append(table(["Accuracy in each class, %", *results], classes))
        title = f"{'Section' if '.' in number else 'Table'} {number}, accuracy %"
        reports.append(table([title, "ours", "paper's (ModelNet40)"], rows))
    if run.rank == 0:
        pictures.curves(run.folder / "convergence.png", trainer.histories)
    run.report("\n\n".join(reports))


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument(
        "--tables", nargs="+", choices=TABLES, default=list(TABLES), help="(default: all)"
    )
    launch(parser, main)
