"""A bar for each case: how many times faster than its fastest peer we are."""

from typing import NamedTuple

from matplotlib.figure import Figure
from report import times


class Bar(NamedTuple):
    case: str
    ratio: float
    target: float | None
    note: str


def draw(path, title, bars, hatch=None):
    figure = Figure((9.6, 1.1 + 0.28 * len(bars)), layout="constrained")
    axes, places = figure.subplots(), range(len(bars))
    ratios = [bar.ratio for bar in bars]
    axes.barh(places, ratios, 0.7, color="#6aa5d8", edgecolor="white", hatch=hatch)
    for place, bar in enumerate(bars):
        end = max(bar.ratio, bar.target or 0)
        offset = dict(xytext=(5, 0), textcoords="offset points", va="center")
        axes.annotate(times(bar.ratio), (end, place), weight="bold", size=9, **offset)
    targets = [(bar.target, place) for place, bar in enumerate(bars) if bar.target]
    if targets:
        axes.plot(*zip(*targets, strict=True), "k|", markersize=13, markeredgewidth=1.6)
    axes.axvline(1, color="0.4", linewidth=0.8, linestyle="--")
    longest = max(ratios + [target for target, _ in targets])
    axes.set(xlim=(0, 1.17 * longest), ylim=(len(bars) - 0.4, -0.6))
    axes.set_xlabel("the fastest peer's time over ours; | is the target", size=9)
    axes.set_yticks(places, [bar.case for bar in bars])
    notes = axes.secondary_yaxis("right")
    notes.set_yticks(places, [bar.note for bar in bars], color="0.3")
    for each in axes, notes:
        each.tick_params(labelsize=9, left=False, right=False)
    axes.spines[["top", "right"]].set_visible(False)
    notes.spines["right"].set_visible(False)
    figure.suptitle(title, size=11, weight="bold")
    figure.savefig(path, dpi=100)
