"""A run's results as tables, one for each section."""

import importlib.metadata
import re
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import floors
import torch

from riconv_ext import native

_LIBRARIES = (
    "torch numpy pykdtree fpsample scipy faiss-cpu small-gicp torch-fps pykeops pytorch3d "
    "torch-cluster trimesh"
)
_NEAR_FLOOR = 1.25  # a survey case this close to its floor need not meet its ratio


class Result(NamedTuple):
    section: str
    case: str  # "row@column" in the sections that are grids
    contender: str
    seconds: float
    mebibytes: float | None
    floor: float | None
    target: float | None


class Comparison(NamedTuple):
    ours: Result
    peer: Result  # the fastest

    @property
    def ratio(self):
        return self.peer.seconds / self.ours.seconds

    def times(self):
        ours, peer = self
        return ours.case, _ms(ours.seconds), peer.contender, _ms(peer.seconds), f"{self.ratio:.1f}x"


def timed(function):
    began = time.perf_counter()
    return function(), time.perf_counter() - began


def _ms(seconds):
    return f"{1000 * seconds:,.0f}" if seconds >= 0.1 else f"{1000 * seconds:.3g}"


def _comparisons(results):
    for case in dict.fromkeys(result.case for result in results):
        ours = [r for r in results if r.case == case and r.contender == "ours"]
        peers = [r for r in results if r.case == case and r.contender != "ours"]
        if ours and peers:
            yield Comparison(ours[0], min(peers, key=lambda result: result.seconds))


def _markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


_TIMES = "Case", "Ours, ms", "Fastest peer", "Its ms", "Ratio"


def _with_targets(results):
    rows = []
    for pair in _comparisons(results):
        target = pair.ours.target
        verdict = "" if target is None else f"{target}x{', missed' * (pair.ratio < target)}"
        memory = " / ".join("-" if r.mebibytes is None else f"{r.mebibytes:,.0f}" for r in pair)
        rows.append([*pair.times(), verdict, memory])
    return _markdown([*_TIMES, "Target", "Peak MiB, ours / its"], rows)


def _worst_first(results):
    rows = []
    for pair in sorted(_comparisons(results), key=lambda pair: pair.ratio):
        over = pair.ours.seconds / pair.ours.floor
        holds = pair.ratio >= pair.ours.target or over <= _NEAR_FLOOR
        rows.append([*pair.times(), _ms(pair.ours.floor), f"{over:.1f}", "yes" if holds else "no"])
    return _markdown([*_TIMES, "Floor, ms", "Ours / floor", "Holds"], rows)


def _beside_a_library(results):
    rows = [[*pair.times()[:4], f"{1 / pair.ratio:.2f}"] for pair in _comparisons(results)]
    return _markdown(["Case", "Ours, ms", "Floor", "Its ms", "Ours / floor"], rows)


def _grid(corner, cells):
    rows = defaultdict(dict)
    for case, text in cells:
        row, column = case.split("@")
        rows[row][f"{int(column):,}" if column.isdecimal() else column] = text
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[name, *(row.get(column, "") for column in columns)] for name, row in rows.items()]
    return _markdown([corner, *columns], lines)


_LAYOUTS = {
    "survey": _worst_first,
    "files": _beside_a_library,
    "starts": _beside_a_library,
    "scaling": lambda results: _grid(
        "N", [(r.ours.case, r.times()[4]) for r in _comparisons(results)]
    ),
    "interfaces": lambda results: _grid("ms", [(r.case, _ms(r.seconds)) for r in results]),
}


def tables(results):
    return {
        section: _LAYOUTS.get(section, _with_targets)([r for r in results if r.section == section])
        for section in dict.fromkeys(result.section for result in results)
    }


def hardware(device):
    if device.type == "cuda":
        name = torch.cuda.get_device_name()
    else:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        threads = f"{native.instruction_sets()[0]}, {torch.get_num_threads()} threads"
        name = f"{model[1] if model else 'CPU'}, {threads}"
    installed = {
        dist.name.lower().replace("_", "-"): dist.version
        for dist in importlib.metadata.distributions()
    }
    versions = (f"{each} {installed[each]}" for each in _LIBRARIES.split() if each in installed)
    return f"{name}: {floors.describe(device)}.\nVersions: {', '.join(versions)}."
