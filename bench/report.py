"""The tables of ratios, and the performance page."""

import importlib.metadata
import re
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import torch
from matplotlib.figure import Figure

from riconv_ext import native

_LIBRARIES = (
    "torch",
    "pykdtree",
    "fpsample",
    "scipy",
    "torch-fps",
    "pykeops",
    "pytorch3d",
    "torch-cluster",
)


class Result(NamedTuple):
    section: str
    case: str  # in the scaling section, "op@size"
    contender: str
    seconds: float
    mebibytes: float | None
    target: float | None


def timed(function):
    began = time.perf_counter()
    return function(), time.perf_counter() - began


def _rounded(value):
    return (
        ""
        if value is None
        else f"{value:,.0f}"
        if value >= 100
        else f"{value:.3g}"
        if value >= 0.01
        else "0"
    )


def _races(results, section):
    """For each case that has both, our result and the fastest peer's."""
    cases = defaultdict(list)
    for result in results:
        if result.section == section:
            cases[result.case].append(result)
    for entries in cases.values():
        ours, peers = (
            [r for r in entries if (r.contender == "ours") == own] for own in (True, False)
        )
        if ours and peers:
            yield ours[0], min(peers, key=lambda result: result.seconds)


def _markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def tables(results):
    found = {}
    for section in dict.fromkeys(result.section for result in results):
        if section == "scaling":
            ratios = defaultdict(dict)
            for ours, peer in _races(results, section):
                op, size = ours.case.split("@")
                ratios[op][int(size)] = f"{peer.seconds / ours.seconds:.1f}x"
            sizes = sorted({size for row in ratios.values() for size in row})
            rows = [[op, *(row.get(size, "") for size in sizes)] for op, row in ratios.items()]
            found[section] = _markdown(["N", *(f"{size:,}" for size in sizes)], rows)
            continue
        rows = []
        for ours, peer in _races(results, section):
            ratio = peer.seconds / ours.seconds
            target = (
                "" if ours.target is None else f"{ours.target}x{', missed' * (ratio < ours.target)}"
            )
            times = _rounded(1000 * ours.seconds), peer.contender, _rounded(1000 * peer.seconds)
            memory = " / ".join(
                "-" if r.mebibytes is None else f"{r.mebibytes:,.0f}" for r in (ours, peer)
            )
            rows.append([ours.case, *times, f"{ratio:.1f}x", target, memory])
        found[section] = _markdown(
            [
                "Case",
                "Ours, ms",
                "Fastest peer",
                "Its ms",
                "Ratio",
                "Target",
                "Peak MiB, ours / its",
            ],
            rows,
        )
    return found


def hardware(device):
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = processor[1] if processor else "CPU"
    name += f", {native.instruction_sets()[0]}, {torch.get_num_threads()} threads"
    installed = {
        dist.name.lower().replace("_", "-"): dist.version
        for dist in importlib.metadata.distributions()
    }
    versions = ", ".join(
        f"{library} {installed[library]}" for library in _LIBRARIES if library in installed
    )
    return f"{torch.cuda.get_device_name() if device.startswith('cuda') else name}; {versions}."


def publish(docs, results, device):
    """Replaces what stands between each `<!-- device section -->` and the next `<!-- end -->`."""
    kind, page = torch.device(device).type, (docs / "performance.md").read_text()
    blocks = dict(tables(results), hardware=hardware(device))
    if "scaling" in blocks:
        _plot(docs / f"scaling-{kind}.png", [r for r in results if r.section == "scaling"])
        blocks["scaling"] += f"\n\n![Time against N for each op](scaling-{kind}.png)"
    for section, text in blocks.items():
        marker = f"<!-- {kind} {section} -->"
        if marker not in page:
            page += f"\n{marker}\n<!-- end -->\n"
        before, after = page.split(marker)
        page = f"{before}{marker}\n{text}\n{after[after.index('<!-- end -->') :]}"
    (docs / "performance.md").write_text(page)


def _plot(path, results):
    lines = defaultdict(lambda: defaultdict(list))
    for result in results:
        op, size = result.case.split("@")
        lines[op][result.contender].append((int(size), 1000 * result.seconds))
    figure = Figure((3.6 * len(lines), 3.4), layout="constrained")
    for axes, (op, contenders) in zip(
        figure.subplots(1, len(lines), squeeze=False)[0], lines.items(), strict=True
    ):
        for name, points in contenders.items():
            axes.loglog(
                *zip(*sorted(points), strict=True),
                ".-",
                label=name,
                linewidth=2.5 if name == "ours" else 1,
            )
        axes.set(title=op, xlabel="N", ylabel="ms")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=80)
