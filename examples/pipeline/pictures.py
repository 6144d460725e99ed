"""The examples' charts, beside the package's pictures of clouds."""

from pathlib import Path

import numpy as np

from riconv_ext.commands.pictures import Panel, clouds, colors_of, new_figure, save_figure

__all__ = ["Panel", "clouds", "curves", "scatter"]


def curves(path: Path, histories: dict[str, list[dict[str, float]]]) -> None:
    """Each metric against the epoch, with a line for each run."""
    metrics = [
        name for name in next(iter(histories.values()))[-1] if name not in ("epoch", "seconds")
    ]
    figure = new_figure(5 * len(metrics) + 3 * (len(histories) > 1), 3.8)
    for axes, metric in zip(
        figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True
    ):
        for number, (name, history) in enumerate(histories.items()):
            axes.plot(
                [row["epoch"] for row in history if metric in row],
                [row[metric] for row in history if metric in row],
                ".-" if number < 10 else "x--",  # the colours repeat after ten
                label=name,
            )
        axes.set(xlabel="epoch", title=metric)
        axes.grid(alpha=0.3)
    if len(histories) > 1:
        axes.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    save_figure(path, figure)


def scatter(path: Path, positions: np.ndarray, labels: np.ndarray, title: str) -> None:
    figure = new_figure(4.5, 4.5)
    axes = figure.add_subplot(title=title, xticks=[], yticks=[])
    axes.scatter(positions[:, 0], positions[:, 1], c=colors_of(labels), s=18)
    save_figure(path, figure)
