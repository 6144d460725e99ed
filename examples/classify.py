"""Trains the RIConv classifier, and tests it upright and rotated."""

from collections.abc import Callable

import torch.nn.functional as F
from pipeline.options import add_protocol_and_recipe, make_parser
from pipeline.recipes import CLASSIFICATION, Recipe, turn_for_test
from pipeline.run import Run, launch
from pipeline.shapes import ShapeSet, Split
from pipeline.step import Loss
from pipeline.tables import table
from pipeline.training import History, predict, train
from torch import Tensor, nn

import riconv_ext as rx


def hits(model: nn.Module, shapes: ShapeSet, rotation: str) -> Tensor:
    """100 for each test shape that is classified rightly, and 0 for the others."""
    logits = predict(model, turn_for_test(shapes.test.points, rotation, shapes.up))
    return 100.0 * (logits.argmax(1) == shapes.test.labels)


def make_loss(recipe: Recipe, rotation: str, up: rx.rotations.Up) -> Loss:
    def loss(model: nn.Module, batch: Split) -> Tensor:
        votes = model(recipe.augment(batch.points, rotation, up), votes=True)
        labels = batch.labels[:, None].expand(votes.shape[:2]).flatten()
        return F.cross_entropy(votes.flatten(0, 1), labels, label_smoothing=recipe.label_smoothing)

    return loss


def fit(
    run: Run,
    build: Callable[[], nn.Module],
    shapes: ShapeSet,
    recipe: Recipe,
    protocol: str,
    epochs: int,
) -> tuple[nn.Module, History]:
    in_training, in_test = protocol.split("/")

    def score(model: nn.Module) -> dict[str, float]:
        return {"accuracy": hits(model, shapes, in_test).mean().item()}

    return train(
        run, build, make_loss(recipe, in_training, shapes.up), shapes, recipe, epochs, score=score
    )


def main(run: Run) -> None:
    options, recipe = run.options, CLASSIFICATION[run.options.recipe]
    shapes = run.load(options.data, options.points or 1024)
    epochs = options.epochs or (250 if options.data else 8)

    def build() -> nn.Module:
        return rx.models.Classifier(len(shapes.classes), geometry=recipe.geometry)

    model, _ = fit(run, build, shapes, recipe, options.protocol, epochs)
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
