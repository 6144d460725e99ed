"""Learns rotation-invariant embeddings without labels, and runs their paper's experiments."""

from dataclasses import dataclass, replace
from typing import Any

import torch.nn.functional as F
from pipeline import embedding_scores as scores
from pipeline.embedding_targets import embedding_targets
from pipeline.options import add_unprepared, make_parser, positive
from pipeline.recipes import EMBEDDING
from pipeline.run import Run, launch
from pipeline.shapes import ShapeSet, Split
from pipeline.tables import table
from pipeline.training import train
from torch import Tensor, nn

import riconv_ext as rx
from riconv_ext.models import Autoencoder


@dataclass(frozen=True)
class Row:
    settings: dict[str, Any]
    papers_ami: str = "-"  # train / test
    papers_svm: str | None = None  # ModelNet10 / ModelNet40; None leaves the row out of Table 2
    aligned: bool = False
    augmented: bool = False  # rotated afresh at each step, where the paper rotates its data once
    guided: bool = False  # its code also learns `embedding_targets`, and is whitened at the end
    transfer_repeats: int = 1  # to be fair to a baseline, it sees R times the data


ROWS = {
    "aligned": Row(dict(preset="baseline"), "0.772 / 0.739", "92.1 / 87.0", aligned=True),
    "unaligned": Row(dict(preset="baseline"), "0.652 / 0.627", "79.0 / 65.1", transfer_repeats=2),
    "paper-r1": Row(dict(preset="paper", copies=1), "0.724 / 0.722"),
    "paper": Row(dict(preset="paper", copies=2), "0.753 / 0.726", "84.7 / 74.4"),
    "default": Row(dict(preset="default"), papers_svm="-", augmented=True, guided=True),
}
_GUIDANCE = 0.1  # the weight of the targets' loss, beside the Chamfer distance


def fit(run: Run, row: Row, shapes: ShapeSet, repeats: int = 1) -> Autoencoder:
    options, real = run.options, bool(run.options.data)
    sizes: dict[str, Any] = dict(
        width=options.width or (512 if real else 64), grid=options.grid or (32 if real else 16)
    )

    if not (row.aligned or row.augmented):
        shapes = replace(shapes, train=scores.unaligned(shapes.train, shapes.up, repeats))

    if row.guided:
        targets = embedding_targets(shapes.train.points, shapes.up, sizes["width"])
        shapes = replace(shapes, train=Split(shapes.train.points, labels=targets))

    rate = EMBEDDING.learning_rate * (512 / sizes["width"]) ** 0.5  # narrow layers bear more
    recipe = replace(EMBEDDING, learning_rate=rate, thin=not options.unprepared)

    def posed(points: Tensor) -> Tensor:
        return scores.rotate_by_degrees(points, shapes.up)[0] if row.augmented else points

    def loss(model: nn.Module, batch: Split) -> Tensor:
        points = posed(batch.points)
        decoded, code = model(*recipe.thinned(points), with_code=True)
        distance = rx.chamfer_distance(decoded, points)
        if not row.guided:
            return distance
        return distance + _GUIDANCE * (1 - F.cosine_similarity(code.float(), batch.labels).mean())

    def build() -> Autoencoder:
        kept = None if options.unprepared else shapes.train.points.shape[1]
        return Autoencoder(
            **row.settings, **sizes, up=shapes.up, geometry=options.geometry, points=kept
        )

    def finish(model: Autoencoder) -> None:
        fit_code = model.whiten if row.guided else model.fit_embedding_mean
        fit_code(map(posed, shapes.train.points.split(32)))

    epochs = options.epochs or (100 if real else 12)
    return train(run, build, loss, shapes, recipe, epochs, finish=finish)[0]


def clustering_table(run: Run, shapes: ShapeSet) -> str:
    lines = []
    for name in run.options.models:
        row, within = ROWS[name], run.within(name)
        model = fit(within, row, shapes)
        if run.rank > 0:
            continue
        embedded = scores.embed(model, shapes, row.aligned)
        ami = "{:.3f} / {:.3f}".format(*scores.clustering(embedded, len(shapes.classes)))
        invariance = scores.invariance(model, shapes, within.folder / "invariance.png")
        svm, aligned = f"{scores.svm_accuracy(embedded):.1f}", None
        if model.pose != "none":
            aligned = scores.alignment(model, shapes, within.folder / "alignment.png")
        lines.append([name, ami, row.papers_ami, invariance, svm, aligned])
    header = [
        "Table 1",
        "AMI train / test",
        "paper's",
        "invariance AMI",
        "SVM % (no transfer)",
        "aligned fraction",
    ]
    return table(header, lines, 3)


def other_classes(target: ShapeSet, larger: ShapeSet) -> list[str]:
    known = {name.lower() for name in target.classes}
    others = [name for name in larger.classes if name.lower() not in known]
    if not others:
        raise ValueError("--transfer must have classes that --data lacks")
    return others


def transfer_table(run: Run, target: ShapeSet, larger: ShapeSet, others: list[str]) -> str:
    if larger.up != target.up:  # the same axis in both, by a rotation
        shift = "xyz".index(target.up) - "xyz".index(larger.up)
        train_split, test = (
            s._replace(points=s.points.roll(shift, 2)) for s in (larger.train, larger.test)
        )
        larger = replace(larger, train=train_split, test=test, up=target.up)
    lines = []
    for name in run.options.models:
        if (row := ROWS[name]).papers_svm is None:
            continue
        model = fit(
            run.within(f"{name}-transfer"), row, larger.with_classes(others), row.transfer_repeats
        )
        if run.rank == 0:
            sets = (
                scores.embed(model, each, row.aligned, row.transfer_repeats)
                for each in (target, larger)
            )
            lines.append([name, *map(scores.svm_accuracy, sets), row.papers_svm])
    header = [
        "Table 2, SVM %",
        f"{len(target.classes)} unseen classes",
        f"all {len(larger.classes)}",
        "paper's",
    ]
    note = (
        f"Trained on the {len(others)} other classes, so the second column is not transfer. The "
        "paper trained on ShapeNet."
    )
    return f"{table(header, lines)}\n{note}"


def main(run: Run) -> None:
    options = run.options
    points = options.points or (1024 if options.data else 256)
    shapes = run.load(options.data, points)
    larger = run.load(options.transfer, points) if options.transfer else None
    if not options.data and larger is None:
        shapes, larger = shapes.with_classes(shapes.classes[:6]), shapes
    tables = options.tables or (["1"] if larger is None else ["1", "2"])
    if "2" in tables and larger is None:
        raise ValueError("Table 2 needs --transfer")
    others = [] if larger is None else other_classes(shapes, larger)

    reports = []
    if "1" in tables:
        reports.append(clustering_table(run, shapes))
        run.write("results.txt", f"{reports[0]}\n")
    if "2" in tables and larger is not None:
        reports.append(transfer_table(run, shapes, larger, others))
    run.report("\n\n".join(reports))


if __name__ == "__main__":
    parser = make_parser(__doc__)
    add = parser.add_argument
    add(
        "--models",
        nargs="+",
        choices=ROWS,
        default=list(ROWS),
        help="the rows to run (default: all)",
    )
    add("--tables", nargs="+", choices=["1", "2"], help="(default: 1, and 2 with --transfer)")
    add(
        "--transfer",
        metavar="DATA",
        help="for Table 2: train on this set's classes that --data lacks",
    )
    add(
        "--width",
        type=positive,
        help="of the embedding and the folds (default: 512; 64 on generated shapes)",
    )
    add(
        "--grid",
        type=positive,
        help="the side of the decoder's grid (default: 32; 16 on generated shapes)",
    )
    add(
        "--geometry",
        choices=["paper", "principal"],
        default="principal",
        help="the RIConv encoder's features (default: %(default)s)",
    )
    add_unprepared(parser)
    launch(parser, main)
