"""Pictures of clouds. matplotlib takes half a second to import, so it waits for the first."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..rotations import Up
from ..storage import atomic_writer


class Panel(NamedTuple):
    points: np.ndarray  # [N, 3], in the unit sphere
    title: str
    parts: np.ndarray | None = None


def colors_of(labels: np.ndarray) -> np.ndarray:
    palette = np.vstack([_colors("tab10", np.arange(10)), _colors("tab20b", np.arange(0, 20, 2))])
    return palette[labels % len(palette)]


def _colors(name: str, values: np.ndarray) -> np.ndarray:
    return _import("matplotlib").colormaps[name](values)[:, :3]


def _import(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"pictures and colours need {error.name}: install riconv_ext with its `files` extra"
        ) from error


def new_figure(width: float, height: float) -> Any:
    return _import("matplotlib.figure").Figure((width, height), layout="constrained")


def save_figure(path: Path, figure: Any) -> None:
    with atomic_writer(path) as file:
        figure.savefig(file, format="png")


def clouds(path: Path, rows: Sequence[Sequence[Panel]], up: Up) -> None:
    """A grid of clouds, all seen from one point above and to the side."""
    columns = max(map(len, rows))
    figure = new_figure(2.1 * columns, 2.2 * len(rows))
    view = np.array([[0.87, -0.5, 0], [0.21, 0.37, 0.91], [-0.45, -0.79, 0.42]])  # right, up, near
    for r, row in enumerate(rows):
        for c, (points, title, parts) in enumerate(row):
            seen = np.roll(points, 2 - "xyz".index(up), 1) @ view.T
            order = seen[:, 2].argsort()
            color = _colors("viridis", seen[:, 2] / 2 + 0.5) if parts is None else colors_of(parts)
            axes = figure.add_subplot(len(rows), columns, r * columns + c + 1)
            axes.scatter(seen[order, 0], seen[order, 1], s=3, c=color[order], linewidths=0)
            axes.set(xlim=(-1, 1), ylim=(-1, 1), aspect="equal")
            lines = title.encode(errors="replace").decode().split("\n")
            title = "\n".join(line if len(line) < 30 else f"...{line[-26:]}" for line in lines)
            axes.set_title(title, fontsize="small", parse_math=False)
            axes.set_axis_off()
    save_figure(path, figure)
