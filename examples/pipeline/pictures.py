"""The examples' pictures. matplotlib takes half a second to import, so it waits for the first."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from riconv_ext.rotations import Up


class Panel(NamedTuple):
    points: np.ndarray  # [N, 3], in the unit sphere
    title: str
    parts: np.ndarray | None = None


def colors_of(labels: np.ndarray) -> np.ndarray:
    palette = np.vstack([_colors("tab10", np.arange(10)), _colors("tab20b", np.arange(0, 20, 2))])
    return palette[labels % len(palette)]


def _colors(name: str, values: np.ndarray) -> np.ndarray:
    from matplotlib import colormaps

    return colormaps[name](values)[:, :3]


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def curves(path: Path, histories: dict[str, list[dict[str, float]]]) -> None:
    """Each metric against the epoch, with a line for each run."""
    metrics = [
        name for name in next(iter(histories.values()))[0] if name not in ("epoch", "seconds")
    ]
    figure = _figure(5 * len(metrics), 3.8)
    for axes, metric in zip(
        figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True
    ):
        for name, history in histories.items():
            axes.plot(
                [row["epoch"] for row in history],
                [row[metric] for row in history],
                ".-",
                label=name,
            )
        axes.set(xlabel="epoch", title=metric)
        axes.grid(alpha=0.3)
    if len(histories) > 1:
        axes.legend(fontsize="small")
    figure.savefig(path)


def clouds(path: Path, rows: Sequence[Sequence[Panel]], up: Up) -> None:
    """A grid of clouds, all seen from one point above and to the side."""
    columns = max(map(len, rows))
    figure = _figure(2.1 * columns, 2.2 * len(rows))
    view = np.array([[0.87, -0.5, 0], [0.21, 0.37, 0.91], [-0.45, -0.79, 0.42]])  # right, up, near
    for r, row in enumerate(rows):
        for c, (points, title, parts) in enumerate(row):
            seen = np.roll(points, 2 - "xyz".index(up), 1) @ view.T
            order = seen[:, 2].argsort()
            color = _colors("viridis", seen[:, 2] / 2 + 0.5) if parts is None else colors_of(parts)
            axes = figure.add_subplot(len(rows), columns, r * columns + c + 1)
            axes.scatter(seen[order, 0], seen[order, 1], s=3, c=color[order], linewidths=0)
            axes.set(xlim=(-1, 1), ylim=(-1, 1), aspect="equal")
            axes.set_title(title, fontsize="small", parse_math=False)
            axes.set_axis_off()
    figure.savefig(path)


def scatter(path: Path, positions: np.ndarray, labels: np.ndarray, title: str) -> None:
    figure = _figure(4.5, 4.5)
    axes = figure.add_subplot(title=title, xticks=[], yticks=[])
    axes.scatter(positions[:, 0], positions[:, 1], c=colors_of(labels), s=18)
    figure.savefig(path)
