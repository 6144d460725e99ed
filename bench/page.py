"""Redraws the manual's charts and tables from docs/*.csv. It times nothing.

Each table stands between a `<!-- name -->` and the next `<!-- end -->`.
"""

import re
import statistics
from pathlib import Path
from typing import NamedTuple

import charts
import report
from packaging.version import Version
from report import grouped, markdown, number, times

DOCS = Path(__file__).parent.parent / "docs"

# Each pattern picks the first case that it matches, so a scan is the first that `--scan` named.
_README = [
    r"sample 32 x 1,024 to",
    r"knn 32 x 256 in 1,024",
    r"knn \D.* in itself, k 16$",
    r"Chamfer and gradient 32 x 2,048",
    r"Classifier step",
    r"PointNet\+\+'s searches",
]
_CHART = [
    r"sample 32 x 1,024 to",
    r"sample 8 x 16,384 to",
    r"sample \D.* to 4,096$",
    r"knn 32 x 256 in 1,024",
    r"knn 32 x 1,024 in 1,024",
    r"knn \D.* in itself, k 16$",
    r"knn 32 .* 64 dimensions",
    r"10,000 queries in an index",
    r"ball query 512 in 32",
    r"radius search \D",
    r"voxels \D",
    r"normals \D",
    r"Chamfer and gradient 32 x 2,048",
    r"Chamfer and gradient \D",
    r"Classifier step",
    r"Segmenter step",
    r"embeddings paper's step",
    r"PointNet\+\+'s searches",
    r"PointNet\+\+ step",
    r"DGCNN's searches",
    r"DGCNN step",
]
_OURS_ALONE = "our kernels alone"  # in a simulated case's name: the peer's time covers more


class Simulated(NamedTuple):
    case: str
    simulated_us: float | None
    launches: float | None
    release_020_simulated_us: float | None
    peer: str
    peer_measured_us: float | None
    target_us: float | None

    @property
    def ratio(self):
        comparable = self.simulated_us and self.peer_measured_us and _OURS_ALONE not in self.case
        return self.peer_measured_us / self.simulated_us if comparable else None


def _setups(rows):
    """Rows by their release and hardware: the newest release first, then the commonest."""
    groups = grouped(rows, lambda row: (row.release, row.hardware))
    return sorted(groups.values(), key=lambda group: (Version(group[0].release), len(group)))[::-1]


def _describe(row):
    return f"release {row.release} on {row.hardware}"


def _picked(rows, patterns):
    """A case that ran on another setup than the first gets a star."""
    main = _describe(_setups(rows)[0][0])
    for pattern in patterns:
        for row in rows:
            if row.peer and re.match(pattern, row.case):
                yield row._replace(case=row.case + " *" * (_describe(row) != main))
                break


def _caption(rows):
    main, *others = _setups(rows)
    lines = [f"Measured with {_describe(main[0])}."]
    for group in others:
        sections = ", ".join(grouped(group, lambda row: row.section))
        lines.append(f"\\* With {_describe(group[0])}: {len(group)} cases of {sections}.")
    return "\n".join(lines)


def _headline(rows):
    picked = list(_picked(rows, _README))
    lines = [
        [row.case, number(row.ours_ms), row.peer, number(row.peer_ms), times(row.ratio)]
        for row in picked
    ]
    table = markdown(["Case", "Ours, ms", "Fastest peer", "Its ms", "Ratio"], lines)
    starred = any(row.case.endswith("*") for row in picked)
    return f"{table}\n\n{_caption(rows if starred else _setups(rows)[0])}"


def _chart(docs, device, rows):
    bars = []
    for row in _picked(rows, _CHART):
        note = f"{number(row.ours_ms)} ms; {row.peer} {number(row.peer_ms)}"
        bars.append(charts.Bar(row.case, row.ratio, row.target, note))
    if not bars:
        return _caption(rows)
    charts.draw(docs / f"speed-{device}.png", _setups(rows)[0][0].hardware, bars)
    return f"![Our speed beside the fastest peer's](speed-{device}.png)\n\n{_caption(rows)}"


def _sections(rows):
    lines = []
    for section, group in grouped((row for row in rows if row.peer), lambda r: r.section).items():
        ratios = [row.ratio for row in group]
        spread = min(ratios), statistics.median(ratios), max(ratios)
        targeted = [row for row in group if row.target is not None]
        met = f"{sum(not row.misses for row in targeted)} of {len(targeted)}" if targeted else ""
        lines.append([section, str(len(group)), *map(times, spread), met])
    return markdown(["Section", "Cases", "Least ratio", "Median", "Most", "Targets met"], lines)


def _misses(rows):
    missed = sorted((row for row in rows if row.misses), key=lambda row: row.ratio)
    return report.table(missed).replace(", missed", "") if missed else "Every target is met."


def _scaling(rows):
    cells = {tuple(row.case.split("@")): row.ratio for row in rows if row.section == "scaling"}
    sizes = sorted({size for _, size in cells}, key=int)
    lines = [
        [op, *(times(cells.get((op, size))) for size in sizes)]
        for op in dict.fromkeys(op for op, _ in cells)
    ]
    return markdown(["N", *(f"{int(size):,}" for size in sizes)], lines)


def _memory(rows):
    lines = [
        [row.case, number(row.ours_mib), row.peer, number(row.peer_mib)]
        for row in rows
        if row.section == "steps" and row.peer
    ]
    return markdown(["Case", "Ours, MiB", "Fastest peer", "Its MiB"], lines)


def _simulated(docs):
    rows = report.read_csv(docs / "h100.csv", Simulated)
    bars, lines = [], []
    for row in rows:
        if row.ratio:
            note = f"{number(row.simulated_us)} µs; {row.peer} {number(row.peer_measured_us)}"
            bars.append(charts.Bar(row.case, row.ratio, row.peer_measured_us / row.target_us, note))
        missed = row.simulated_us is not None and row.simulated_us > row.target_us
        ours = map(number, (row.simulated_us, row.launches, row.release_020_simulated_us))
        target = number(row.target_us) + ", missed" * missed
        lines.append([row.case, *ours, target, row.peer, number(row.peer_measured_us)])
    title = "H100: our times are SIMULATED, and the peers' measured"
    charts.draw(docs / "speed-h100.png", title, bars, hatch="//")
    header = "Case|Ours, simulated µs|Launches|0.2.0, simulated|Target|Fastest peer|Its measured µs"
    ratios = [bar.ratio for bar in bars]
    return {
        "h100 table": markdown(header.split("|"), lines),
        "h100 headline": (
            "On an H100, sampling, neighbours and the Chamfer distance are **simulated** at "
            f"{times(min(ratios))} to {times(max(ratios))}\nthe fastest peer's measured speed."
        ),
    }


def redraw(docs=DOCS):
    blocks = _simulated(docs)
    stored = report.read_csv(docs / "benchmarks.csv", report.Row)
    for device, rows in grouped(stored, lambda row: row.device).items():
        blocks[f"{device} chart"] = _chart(docs, device, rows)
        for make in _headline, _sections, _misses, _scaling, _memory:
            blocks[f"{device} {make.__name__[1:]}"] = make(rows)

    def filled(match):
        text = f"{blocks[match[1]]}\n" if match[1] in blocks else ""
        return f"<!-- {match[1]} -->\n{text}<!-- end -->"

    for page in docs / "performance.md", docs.parent / "README.md":
        text = re.sub(r"(?s)<!-- ([\w ]+) -->\n.*?<!-- end -->", filled, page.read_text("utf-8"))
        page.write_text(text, "utf-8")


def publish(rows, docs=DOCS):
    path = docs / "benchmarks.csv"
    report.write_csv(path, report.merged(report.read_csv(path, report.Row), rows))
    redraw(docs)


if __name__ == "__main__":
    redraw()
