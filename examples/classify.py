"""Trains or fine-tunes a classifier, and tests it upright and rotated."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from pipeline.fine_tuning import load_initial, with_new_outputs
from pipeline.options import add_protocol_and_recipe, make_parser
from pipeline.recipes import CLASSIFICATION, FINE_TUNING, Recipe, rotate_for_test
from pipeline.run import Run, launch
from pipeline.shapes import ShapeSet, Split
from pipeline.step import Loss
from pipeline.tables import table
from pipeline.training import History, predict, train
from torch import Tensor, nn

import riconv_ext as rx
from riconv_ext.models import Classifier, PointNet, SixWaysUp

_WHITENED_SHAPES = 2000


def hits(model: nn.Module, shapes: ShapeSet, rotation: str) -> Tensor:
    """100 for each test shape that is classified rightly, and 0 for the others."""
    logits = predict(model, rotate_for_test(shapes.test.points, rotation, shapes.up))
    return 100.0 * (logits.argmax(1) == shapes.test.labels)


def make_loss(recipe: Recipe, rotation: str, up: rx.rotations.Up) -> Loss:
    def loss(model: nn.Module, batch: Split) -> Tensor:
        votes = model(*recipe.thinned(recipe.augment(batch.points, rotation, up)), votes=True)
        labels = batch.labels[:, None].expand(votes.shape[:2]).flatten()
        return F.cross_entropy(votes.flatten(0, 1), labels, label_smoothing=recipe.label_smoothing)

    return loss


def make_six_ways_loss(recipe: Recipe, up: rx.rotations.Up | None) -> Loss:
    """With no up axis, all six views are run and the model weighs them as it does in use."""
    cross_entropy = partial(F.cross_entropy, label_smoothing=recipe.label_smoothing)

    def loss(model: nn.Module, batch: Split) -> Tensor:
        out = model(*recipe.thinned(recipe.augment(batch.points, "upright", "y")), up=up).float()
        if up is None:
            return cross_entropy(out, batch.labels)
        count = len(batch.labels)
        is_upright = torch.arange(len(out), device=out.device) < count
        # The factor halves the logits that weigh the views, so that the runners-up have more say.
        upright_loss = F.binary_cross_entropy_with_logits(2 * out[:, -1], 0.02 + 0.96 * is_upright)
        # Wrong views learn the class too: for some shapes, no axis of the box frame is up.
        losses = cross_entropy(out[:, :-1], batch.labels.repeat(2)[: len(out)], reduction="none")
        return (losses[:count].sum() + 0.5 * losses[count:].sum()) / count + upright_loss

    return loss


def fit(
    run: Run,
    build: Callable[[], nn.Module],
    shapes: ShapeSet,
    recipe: Recipe,
    protocol: str,
    epochs: int,
    loss: Loss | None = None,
) -> tuple[nn.Module, History]:
    in_training, in_test = protocol.split("/")

    def score(model: nn.Module) -> dict[str, float]:
        return {"accuracy": hits(model, shapes, in_test).mean().item()}

    def finish(model: nn.Module) -> None:
        if isinstance(model, SixWaysUp):
            step = math.ceil(len(shapes.train.points) / _WHITENED_SHAPES)
            model.whiten(shapes.train.points[::step].split(16))

    loss = loss or make_loss(recipe, in_training, shapes.up)
    return train(run, build, loss, shapes, recipe, epochs, score=score, finish=finish)


def main(run: Run) -> None:
    options, points = run.options, run.options.points or 1024
    shapes = run.load(options.data, points)
    epochs = options.epochs or (30 if options.init else 250 if options.data else 8)
    recipe = FINE_TUNING if options.init else CLASSIFICATION[options.recipe]
    recipe = replace(recipe, thin=not options.unprepared)
    in_training = options.protocol.split("/")[0]
    loss = make_loss(recipe, in_training, shapes.up)
    build: Callable[[], nn.Module]
    if options.init:
        trained = load_initial(options.init, Classifier, SixWaysUp, PointNet)
        six_ways = isinstance(trained, SixWaysUp)
        build = with_new_outputs(trained, shapes.classes if six_ways else len(shapes.classes))
        loss = make_six_ways_loss(recipe, None) if six_ways else loss
    elif options.recipe == "six-ways-up":
        if options.unprepared:
            raise ValueError("--unprepared is for the paper's network, not for six-ways-up")
        build = partial(SixWaysUp, shapes.classes, points=points)
        loss = make_six_ways_loss(recipe, shapes.up if in_training == "z" else None)
    else:
        kept = None if options.unprepared else points
        build = partial(Classifier, len(shapes.classes), geometry=recipe.geometry, points=kept)

    model, _ = fit(run, build, shapes, recipe, options.protocol, epochs, loss)
    scores = [
        hits(model, shapes, rotation) for rotation in ("upright", options.protocol.split("/")[1])
    ]
    upright, rotated = (shapes.per_class(each) for each in scores)
    rows: list[list[object]] = [
        *([name, upright[name], rotated[name]] for name in upright),
        ["mean over classes", *(sum(each.values()) / len(each) for each in (upright, rotated))],
        ["overall", *(each.mean().item() for each in scores)],
    ]
    run.report(table([f"Accuracy after {epochs} epochs, %", "upright", options.protocol], rows, 2))


if __name__ == "__main__":
    parser = make_parser(__doc__)
    add_protocol_and_recipe(parser, CLASSIFICATION)
    launch(parser, main)
