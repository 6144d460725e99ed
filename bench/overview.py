"""Draws the README's picture: shapes classified in random poses, and two scans registered."""

import argparse
import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure
from PIL import Image

import riconv_ext as rx

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "examples"))

from pipeline.layouts import read_folder  # noqa: E402

CLASSES = "airplane", "chair", "guitar", "person", "stool", "lamp"


def rotated(points):
    return rx.rotations.rotate(points - points.mean(0), rx.rotations.random(1)[0].to(points))


def visible_cells(points):
    """A pose that shows more of a shape is easier for a reader to recognise."""
    return len((20 * points[:, :2]).floor().unique(dim=0))


def draw_shapes(figure, folder):
    """The first test shape of each class, under what the model calls it."""
    shapes, model = read_folder(folder, 1024), rx.models.Classifier.pretrained()
    for axes, name in zip(figure.subplots(2, 3).flat, CLASSES, strict=True):
        shape = shapes.test.points[shapes.test.labels == shapes.classes.index(name)][0]
        points = max((rotated(shape) for _ in range(12)), key=visible_cells)
        probability, label = model(points[None])[0].exp().max(0)
        x, y, depth = points[points[:, 2].argsort()].T
        axes.scatter(x, y, c=depth, s=3, linewidths=0)
        mistake = f" (a {name})" * (model.classes[label] != name)
        axes.set_title(f"{model.classes[label]}, {probability:.0%}{mistake}", size=10)
        axes.set_aspect("equal", adjustable="datalim")
        axes.set_axis_off()


def draw_scans(figure, source, target):
    """Seen along the target's thinnest axis."""
    source = rotated(source) + target.mean(0)
    result = rx.register(source, target)
    if not result.success:
        sys.exit(f"error: {result.reason}")
    center, view = target.mean(0), rx.principal_frame(target[None])[0, [1, 0, 2]]
    colors = torch.tensor([[0.23, 0.51, 0.77], [0.93, 0.55, 0.15]])
    colors = colors.repeat_interleave(torch.tensor([len(target), len(source)]), 0)
    poses = {"two scans, in any pose": source, "after rx.register": result.apply(source)}
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, (title, moved) in zip(panels, poses.items(), strict=True):
        both = torch.cat([target, moved])
        facing = (rx.estimate_normals(both, 16) @ view[2]).abs()
        shaded = colors * (0.5 + 0.5 * facing[:, None]).clamp(max=1)
        order = torch.randperm(len(both))
        x, y, _ = ((both - center) @ view.T)[order].T
        axes.scatter(x, y, c=shaded[order].numpy(), s=0.7, linewidths=0)
        axes.set_title(title, size=10)
        axes.set(aspect="equal")
        axes.set_axis_off()


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("shapes", type=Path, help="ModelNet40's folder")
    add("scans", nargs=2, help="two files that overlap")
    add("--out", default=ROOT / "docs" / "overview.png")
    options = parser.parse_args()
    torch.manual_seed(0)
    figure = Figure((11, 3.1), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(2, 3))
    draw_shapes(left, options.shapes)
    draw_scans(right, *map(rx.load_points, options.scans))
    figure.savefig(options.out, dpi=100)
    Image.open(options.out).convert("RGB").quantize().save(options.out)  # a third of the size


if __name__ == "__main__":
    main()
