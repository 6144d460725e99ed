"""Trains the RIConv part segmenter, and tests it upright and rotated."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from pipeline import pictures
from pipeline.fine_tuning import load_initial, with_new_outputs
from pipeline.options import add_protocol_and_recipe, make_parser
from pipeline.recipes import FINE_TUNING, SEGMENTATION, rotate_for_test
from pipeline.run import Run, launch
from pipeline.shapes import ShapeSet, Split
from pipeline.tables import table
from pipeline.training import predict, train
from torch import Tensor, nn

import riconv_ext as rx
from riconv_ext.models import Segmenter


def part_mask(parts_of_classes: list[list[int]]) -> Tensor:
    """`[classes, parts]`: which parts each class has."""
    count = 1 + max(part for parts in parts_of_classes for part in parts)
    return torch.tensor([[part in parts for part in range(count)] for parts in parts_of_classes])


def predict_parts(model: nn.Module, points: Tensor, allowed: Tensor) -> Tensor:
    """By ShapeNetPart's convention, each shape's prediction is among its own category's parts."""
    return model(points).masked_fill(~allowed[:, None], -torch.inf).argmax(2)


def shape_ious(predicted: Tensor, true: Tensor, allowed: Tensor) -> Tensor:
    """Each shape's mean IoU in % over its category's parts. A part in neither counts 100."""

    def count(labels: Tensor, weights: Tensor) -> Tensor:
        return torch.zeros_like(allowed, dtype=torch.int64).scatter_add_(1, labels, weights.long())

    everywhere = torch.ones_like(true)
    both = count(true, predicted == true)
    either = count(true, everywhere) + count(predicted, everywhere) - both
    return 100 * (torch.where(either > 0, both / either, 1) * allowed).sum(1) / allowed.sum(1)


def evaluate(
    model: nn.Module, shapes: ShapeSet, allowed: Tensor, rotation: str, knows_category: bool = True
) -> tuple[dict[str, float], Tensor]:
    """Each category's mIoU and the two means, and the predictions."""
    points, labels, parts = shapes.test
    assert parts is not None
    rotated = rotate_for_test(points, rotation, shapes.up)
    choices = allowed[labels] if knows_category else torch.ones_like(allowed[labels])
    predicted = predict(partial(predict_parts, model), rotated, choices)
    ious = shape_ious(predicted, parts, allowed[labels])
    scores = shapes.per_class(ious)
    means = {"class mIoU": sum(scores.values()) / len(scores), "instance mIoU": ious.mean().item()}
    return scores | means, predicted


def draw(run: Run, shapes: ShapeSet, predicted: Tensor) -> None:
    points, labels, parts = shapes.test
    assert parts is not None
    rows = [
        [
            pictures.Panel(
                points[i].cpu().numpy(),
                f"{shapes.classes[labels[i]]}, {kind}",
                each[i].cpu().numpy(),
            )
            for i in shapes.test.varied(6)
        ]
        for kind, each in (("predicted", predicted), ("true", parts))
    ]
    pictures.clouds(run.folder / "parts.png", rows, shapes.up)


def main(run: Run) -> None:
    options = run.options
    recipe = FINE_TUNING if options.init else SEGMENTATION[options.recipe]
    recipe = replace(recipe, thin=not options.unprepared)
    points = options.points or (2048 if options.data else 512)
    shapes = run.load(options.data, points)
    epochs = options.epochs or (300 if options.data else 8)
    in_training, in_test = options.protocol.split("/")
    parts_of_classes = shapes.parts_of_classes()
    allowed = part_mask(parts_of_classes).to(run.device)

    kept = None if options.unprepared else points
    build: Callable[[], nn.Module]
    if options.init:
        build = with_new_outputs(load_initial(options.init, Segmenter), allowed.shape[1])
    else:
        build = partial(Segmenter, allowed.shape[1], geometry=recipe.geometry, points=kept)

    def loss(model: nn.Module, batch: Split) -> Tensor:
        assert batch.parts is not None
        clouds, parts = recipe.augment(batch.points, in_training, shapes.up), batch.parts
        lengths = None
        if recipe.thin:
            kept, lengths = rx.thin_at_random(clouds)
            clouds = rx.gather(clouds, kept)
            parts = torch.where(kept < 0, -1, parts.gather(1, kept.clamp(min=0)))
        logits = model(clouds, lengths).flatten(0, 1)
        return F.cross_entropy(
            logits, parts.flatten(), ignore_index=-1, label_smoothing=recipe.label_smoothing
        )

    def score(model: nn.Module) -> dict[str, float]:
        return dict(list(evaluate(model, shapes, allowed, in_test)[0].items())[-2:])

    facts: dict[str, Any] = dict(parts=parts_of_classes, part_labels=shapes.part_labels)
    model, _ = train(run, build, loss, shapes, recipe, epochs, score=score, **facts)
    upright, _ = evaluate(model, shapes, allowed, "upright")
    rotated, predicted = evaluate(model, shapes, allowed, in_test)
    unmasked, _ = evaluate(model, shapes, allowed, in_test, knows_category=False)
    if run.rank == 0:
        draw(run, shapes, predicted)
    rows = [[name, upright[name], rotated[name], unmasked[name]] for name in upright]
    header = ["upright", options.protocol, f"{options.protocol}, category unknown"]
    run.report(table([f"mIoU after {epochs} epochs, %", *header], rows, 2))


if __name__ == "__main__":
    parser = make_parser(__doc__, batch_size=16)
    add_protocol_and_recipe(parser, SEGMENTATION)
    launch(parser, main)
