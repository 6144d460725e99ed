"""Move one scan onto another, from any pose.

It prints the transform and the overlap, and writes the moved scan and a picture.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor

from ..checkpoint import load_checkpoint
from ..files import Shape, read_shape
from ..models import Descriptor
from ..ops.principal_frame import principal_frame
from ..registration import register
from ..registration.scan import at_most
from ..storage import atomic_writer
from . import pictures
from .arguments import add_columns
from .outputs import empty_folder, output_paths, unused_name, write_ply

_MESH_SAMPLES, _DRAWN_POINTS = 100_000, 15_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, help="the scan or mesh to move")
    add("target", type=Path, help="the one that stays, in the same units")
    add("--out", type=Path, help="a new folder for the results (default: a new name, here)")
    add("--voxel-size", type=float, help="the detail to work at (default: chosen from the scans)")
    add("--descriptor", type=Path, metavar="CHECKPOINT", help="one that you trained")
    add_columns(parser)


def run(options: argparse.Namespace) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    descriptor = _load(options.descriptor).to(device) if options.descriptor else None
    shapes = [read_shape(p, columns=options.columns) for p in (options.source, options.target)]
    source, target = (_points(shape).to(device) for shape in shapes)
    folder = empty_folder(options.out) if options.out else unused_name("registered")
    result = register(source, target, options.voxel_size, descriptor=descriptor)
    if not result.success:
        raise ValueError(result.reason)
    folder.mkdir(exist_ok=True)

    # Survey coordinates multiply a rotation's rounding by millions, so every digit is kept.
    rows = "".join(" ".join(f"{x:24.17g}" for x in row) + "\n" for row in result.transform.tolist())
    print(f"{rows}overlap: {result.overlap:.1%} of the source, within {result.voxel_size:.3g}")
    with atomic_writer(folder / "transform.txt") as file:
        file.write(rows.encode())
    moved = result.apply(torch.tensor(shapes[0].vertices))
    path = output_paths([options.source], folder)[options.source]
    write_ply(path, shapes[0]._replace(vertices=moved.numpy()))
    source, target = (at_most(_DRAWN_POINTS, points).cpu() for points in (source, target))
    _draw(folder / "before_and_after.png", source, result.apply(source), target)
    print(f"The moved scan, the transform and a picture are in {folder}")


def _load(path: Path) -> Descriptor:
    model = load_checkpoint(path)[0]
    if not isinstance(model, Descriptor):
        raise ValueError(f"{path} holds a {type(model).__name__}; this needs a Descriptor")
    return model


def _points(shape: Shape) -> Tensor:
    return torch.tensor(shape.vertices if shape.faces is None else shape.sample(_MESH_SAMPLES))


def _draw(path: Path, before: Tensor, after: Tensor, target: Tensor) -> None:
    """Seen along the target's thinnest axis."""
    center, axes = target.mean(0), principal_frame(target[None])[0, :2]
    figure = pictures.new_figure(12, 6)
    panels = figure.subplots(1, 2)
    for panel, title, source in zip(panels, ("before", "after"), (before, after), strict=True):
        for name, points in ("target", target), ("source", source):
            seen = ((points - center) @ axes.T).numpy()
            panel.scatter(*seen.T, s=1.5, linewidths=0, alpha=0.6, label=name)
        panel.set(title=title, aspect="equal")
    panels[0].legend(markerscale=6, loc="upper right")
    pictures.save_figure(path, figure)
